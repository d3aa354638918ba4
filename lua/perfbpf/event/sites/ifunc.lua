-- An IFUNC symbol is a resolver that runs once, at load time; calls go to the code that it picks.
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local numbers = require "perfbpf.util.numbers"
local proc = require "perfbpf.system.proc"

local ifunc = {}

local LONGEST_RESOLVER = 4096

---@param path string
---@param mappings perfbpf.system.Mapping[] this process's
---@return string? path under which this process has loaded that very file
local function loaded_as(path, mappings)
  local wanted = core.stat(path)
  for _, mapping in ipairs(mappings) do
    local status = core.stat(mapping.name)
    if wanted and status and status.inode == wanted.inode and status.device == wanted.device then
      return mapping.name
    end
  end
  return nil
end

--- Asks the dynamic linker, but only of a library that is here already: loading one runs its code.
---@param elf perfbpf.symbols.Elf
---@param symbol perfbpf.symbols.Symbol
---@return integer? offset
---@return string? elsewhere the mapping that holds the code, when that is another one
local function chosen_here(elf, symbol)
  local is_old_version = symbol.version and not symbol.default
  if is_old_version or not package.loadlib then
    return nil
  end
  local mappings = proc.mappings("self", true) or {}
  local path = loaded_as(elf.path, mappings)
  local chosen = path and package.loadlib(path, symbol.name)
  if not chosen then
    return nil
  end
  local address = numbers.unsigned(("%p"):format(chosen))
  for _, mapping in ipairs(mappings) do
    if mapping.name ~= "" and math.ult(address - mapping.start, mapping.size) then
      if mapping.name ~= path then
        return nil, mapping.name
      end
      return address - mapping.start + mapping.offset
    end
  end
  return nil
end

--- For each machine, the addresses that a piece of code computes.
---@type table<string, fun(code: string, start: integer): integer[]>
local ADDRESSES_IN = {}

function ADDRESSES_IN.x86_64(code, start)
  local addresses = {}
  -- lea displacement(%rip), %register
  for at in code:gmatch("[\x48\x4c]\x8d[\x05\x0d\x15\x1d\x25\x2d\x35\x3d]()....") do
    addresses[#addresses + 1] = start + at + 3 + ("<i4"):unpack(code, at --[[@as integer]])
  end
  return addresses
end

function ADDRESSES_IN.aarch64(code, start)
  local addresses, pages = {}, {}
  for at = 0, #code - 4, 4 do
    local word = ("<I4"):unpack(code, at + 1)
    local immediate = ((word >> 3 & 0x1ffffc | word >> 29 & 3) ~ 0x100000) - 0x100000
    local page = pages[word >> 5 & 31]
    if word & 0x9f000000 == 0x90000000 then -- adrp
      pages[word & 31] = (start + at & ~0xfff) + (immediate << 12)
    elseif word & 0x9f000000 == 0x10000000 then -- adr
      addresses[#addresses + 1] = start + at + immediate
    elseif word & 0xffc00000 == 0x91000000 and page then -- add
      addresses[#addresses + 1] = page + (word >> 10 & 0xfff)
    end
  end
  return addresses
end

--- The functions that the resolver refers to.
---@param elf perfbpf.symbols.Elf
---@param symbol perfbpf.symbols.Symbol
---@return integer[] offsets
local function candidates(elf, symbol)
  local start, text = elf:offset_of(symbol.address), elf:section(".text")
  local code = start and elf:read(start, math.min(symbol.size, LONGEST_RESOLVER))
  local scan = ADDRESSES_IN[elf.machine]
  if not (code and scan and text) then
    return {}
  end
  local offsets = {}
  for _, address in ipairs(scan(code, symbol.address)) do
    local _, function_start = elf:function_at(address)
    local is_inside_function = function_start and function_start ~= address
    if math.ult(address - text.address, text.size) and not is_inside_function then
      offsets[#offsets + 1] = elf:offset_of(address)
    end
  end
  return offsets
end

--- The file offsets of the code that calls to an IFUNC symbol reach.
---@param elf perfbpf.symbols.Elf
---@param symbol perfbpf.symbols.Symbol
---@return integer[]?, string?, integer?
function ifunc.offsets(elf, symbol)
  local offset, elsewhere = chosen_here(elf, symbol)
  if elsewhere then
    return nil, ("calls to '%s' go straight to %s, so a probe on %s would never fire")
      :format(symbol.name, elsewhere, elf.path), errno.EOPNOTSUPP
  end
  local offsets = offset and { offset } or candidates(elf, symbol)
  if #offsets == 0 then
    return nil, ("'%s' is an IFUNC whose implementations cannot be found; name one of them")
      :format(symbol.name), errno.EOPNOTSUPP
  end
  return offsets
end

return ifunc
