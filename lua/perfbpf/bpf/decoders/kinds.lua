-- The kinds of name that k.name and pb.name know.
local check = require "perfbpf.util.check"
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local suggest = require "perfbpf.util.suggest"

local kinds = {}

---@class perfbpf.bpf.NameKind
---@field spell fun(words: integer[], notes: string[]): string
---@field name? fun(value: any, process: any): string?, string?, integer? `pb.name`, unless `spell` serves
---@field lower? fun(lowering: table, value: any): any lowers `k.name`, unless the one word is the integer
---@field qualify? fun(lowering: table): any lowers a second word, on which the name of a variable depends

-- The kernel's own, which no header gives to programs. Tracepoints see them, as when a signal ends a call.
local INTERNAL_ERRORS = {
  [512] = "ERESTARTSYS", [513] = "ERESTARTNOINTR", [514] = "ERESTARTNOHAND", [515] = "ENOIOCTLCMD",
  [516] = "ERESTART_RESTARTBLOCK", [517] = "EPROBE_DEFER", [errno.ENOTSUPP] = "ENOTSUPP",
}

---@param look_up fun(number: integer): string?
---@return perfbpf.bpf.NameKind
local function numbered(look_up)
  return { spell = function(words) return look_up(words[1]) or tostring(words[1]) end }
end

--- A struct in6_addr decodes to a union of arrays, and a struct in_addr to one integer.
---@param value any
---@param what string
---@return string
local function bytes_of_address(value, what)
  if type(value) == "table" and (value.in6_u or value.u6_addr8 or value.s_addr) then
    return bytes_of_address(value.in6_u or value.u6_addr8 or value.s_addr, what)
  elseif type(value) == "number" then
    return ("=I4"):pack(check.integer(value, what, -(1 << 31), (1 << 32) - 1) & 0xffffffff)
  elseif (type(value) ~= "string" and type(value) ~= "table") or (#value ~= 4 and #value ~= 16) then
    check.wrong_type(value, what, "a 32-bit integer in network order, or a string or a list of 4 or 16 bytes")
  elseif type(value) == "string" then
    return value
  end
  local bytes = {}
  for index = 1, #value do
    bytes[index] = check.integer(value[index], what .. ": a byte", 0, 255)
  end
  return string.char(table.unpack(bytes))
end

local function kernel_symbols() return require "perfbpf.bpf.decoders.kernel_symbols" end

---@type table<string, perfbpf.bpf.NameKind>
local KINDS = {
  errno = numbered(function(number)
    return core.errno_name(math.abs(number)) or INTERNAL_ERRORS[math.abs(number)]
  end),
  signal = numbered(core.signal_name),
  syscall = {
    spell = function(words)
      if (words[2] or 0) ~= 0 then
        return words[1] .. " (32-bit)"
      end
      return require("perfbpf.system.syscalls").name(words[1]) or tostring(words[1])
    end,
    qualify = function(lowering) return require("perfbpf.bpf.syscall_registers").in_compat_call(lowering) end,
  },
  ip = {
    lower = function(lowering, value)
      return require("perfbpf.compiler.ip_addresses").name(lowering, value)
    end,
    spell = function(words) return core.ip_text(("=i8i8"):pack(words[2], words[3]):sub(1, words[1])) end,
    name = function(value) return core.ip_text(bytes_of_address(value, "pb.name: an IP address")) end,
  },
  symbol = {
    spell = function(words, notes) return kernel_symbols().spell(words[1], notes) end,
    name = function(value) return kernel_symbols().name(check.integer(value, "pb.name: the address")) end,
  },
  user_symbol = {
    lower = function(lowering, value)
      local address = lowering:integer(value, "k.name's value")
      return require("perfbpf.compiler.stacks").user_symbol(lowering, address)
    end,
    spell = function(words, notes)
      return require("perfbpf.bpf.decoders.stacks").decode_symbol(words[1], words[2], notes)
    end,
    name = function(value, process)
      local address = check.integer(value, "pb.name: the address")
      return require("perfbpf.bpf.decoders.user_symbols").name(address, process)
    end,
  },
}

---@type table<string, perfbpf.bpf.NameKind>
local enums = {}

--- A value is taken in the enum's own size, whatever the sign or the upper half of its register.
---@param described perfbpf.Type
---@return perfbpf.bpf.NameKind
local function of_enum(described)
  local bits, by_value = described.size * 8, {}
  local mask = -1 >> 64 - bits
  for _, name in ipairs(suggest.keys(described.values)) do
    local value = described.values[name] & mask
    -- Of several names, those such as __NR_STATES mark limits, and the shortest is likeliest to be meant.
    local other = by_value[value]
    local is_better = not other or other:find("^__") or #name < #other and not name:find("^__")
    if is_better then
      by_value[value] = name
    end
  end
  return numbered(function(number)
    local fits = number >> bits == 0 or ~number >> bits - 1 == 0
    return fits and by_value[number & mask] or nil
  end)
end

---@param name string
---@return perfbpf.bpf.NameKind?
---@return string? problem
---@return integer? errno if this machine is at fault, and not the name
function kinds.find(name)
  if KINDS[name] or enums[name] then
    return KINDS[name] or enums[name]
  end
  local enum_name = name:match("^enum +(.+)$")
  if not enum_name then
    local known = suggest.keys(KINDS)
    known[#known + 1] = "enum NAME"
    return nil, ("unknown kind of name %s%s"):format(check.describe(name), suggest.hint(name, known))
  end
  local described, message, code = require("perfbpf.types.kernel").enum(enum_name)
  enums[name] = described and of_enum(described)
  return enums[name], message, code
end

return kinds
