-- Checks that BTF refers only to types and strings that it has. libbpf before 1.3 does not, and
-- crashes on a damaged file.
local btf_check = {}

local MAGIC, LONGEST_CHAIN = 0xeb9f, 32

-- By kind: whether the third word is a type id, then the words that follow once, or once for each
-- member. "t" is a type id, "s" a string offset and "-" anything.
local SHAPES = {
  { once = "-" }, { refers = true, pointer = true }, { once = "tt-", array = true },
  { each = "st-" }, { each = "st-" }, { each = "s-" }, {}, { refers = true }, { refers = true },
  { refers = true }, { refers = true }, { refers = true }, { refers = true, each = "st" },
  { refers = true, once = "-" }, { each = "t--" }, {}, { refers = true, once = "-" },
  { refers = true }, { each = "s--" },
}

--- A type that stands for itself, through typedefs, qualifiers or arrays, has no size.
---@param targets table<integer, integer>
---@return boolean
local function has_endless_chain(targets)
  for _, id in pairs(targets) do
    for _ = 1, LONGEST_CHAIN do
      id = targets[id]
    end
    if id then
      return true
    end
  end
  return false
end

---@param records string
---@param strings_size integer
---@return integer? count of types
local function count_sound_types(records, strings_size)
  local highest, targets, count, position = { t = 0, s = 0 }, {}, 0, 1
  while position <= #records do
    local name, info, third
    name, info, third, position = ("<I4I4I4"):unpack(records, position)
    local shape = SHAPES[info >> 24 & 0x1f]
    if not shape then
      return nil
    end
    count = count + 1
    highest.s = math.max(highest.s, name)
    highest.t = math.max(highest.t, shape.refers and third or 0)
    if shape.array then
      targets[count] = ("<I4"):unpack(records, position)
    elseif shape.refers and not shape.pointer then
      targets[count] = third
    end
    for role in (shape.once or (shape.each or ""):rep(info & 0xffff)):gmatch(".") do
      local word
      word, position = ("<I4"):unpack(records, position)
      highest[role] = math.max(highest[role] or 0, word)
    end
  end
  local is_sound = highest.t <= count and highest.s < strings_size
  if not is_sound or has_endless_chain(targets) then
    return nil
  end
  return count
end

-- The words that start each record of .BTF.ext: functions, lines and CO-RE relocations.
local EXTENSIONS = { "-t", "-ss", "-ts" }

---@param bytes string
---@param limits { t: integer, s: integer }
---@return boolean
local function are_extensions_sound(bytes, limits)
  local header_size = ("<I4"):unpack(bytes, 5)
  for index = 1, math.min(#EXTENSIONS, (header_size - 8) // 8) do
    local offset, size = ("<I4I4"):unpack(bytes, 1 + index * 8)
    local part, position = bytes:sub(header_size + offset + 1, header_size + offset + size), 5
    while position <= #part do
      local record_size, name, count = ("<I4"):unpack(part), ("<I4I4"):unpack(part, position)
      if name > limits.s or record_size < 8 or count > #part // record_size then
        return false
      end
      for record = position + 8, position + 7 + count * record_size, record_size do
        for word, role in EXTENSIONS[index]:gmatch("()(%a)") do
          if ("<I4"):unpack(part, record + (word - 1) * 4) > limits[role] then
            return false
          end
        end
      end
      position = position + 8 + count * record_size
    end
  end
  return true
end

--- Raises if a record runs past the end.
---@param bytes string a .BTF section
---@param extension string? its .BTF.ext
---@return boolean
function btf_check.is_sound(bytes, extension)
  local magic, header_size, offset, size, _, strings_size = ("<I2xxI4I4I4I4I4"):unpack(bytes)
  local records = bytes:sub(header_size + offset + 1, header_size + offset + size)
  local count = magic == MAGIC and count_sound_types(records, strings_size)
  if not count then
    return false
  end
  return not extension or are_extensions_sound(extension, { t = count, s = strings_size - 1 })
end

return btf_check
