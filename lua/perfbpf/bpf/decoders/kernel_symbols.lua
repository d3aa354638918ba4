-- The kernel's symbols, for names and stacks. They are read once, when first needed.
local errno = require "perfbpf.util.errno"
local kallsyms = require "perfbpf.symbols.kallsyms"
local kernel = require "perfbpf.symbols.kernel"
local notes = require "perfbpf.util.notes"
local suggest = require "perfbpf.util.suggest"
local text = require "perfbpf.util.text"

local kernel_symbols = {}

local MOST_REMEMBERED = 1 << 16

---@type perfbpf.symbols.Kernel?
local opened

--- By address. Modules and BPF programs come and go, so only the kernel's own functions are here.
---@type table<integer, string>, integer
local known, known_count = {}, 0

--- A refusal is not remembered, as it is quick and its cause may go.
---@return perfbpf.symbols.Kernel?, string?, integer?
local function open()
  local message, code
  if not opened then
    opened, message, code = kernel.open()
  end
  return opened, message, code
end

--- Why the kernel's addresses have no names, if they have none.
---@return string? sentence
function kernel_symbols.problem()
  local _, message = open()
  return message and "the kernel's addresses have no names: " .. message
end

---@param address integer
---@return string? name
---@return string? module
function kernel_symbols.function_at(address)
  if known[address] then
    return known[address], "[kernel]"
  elseif not opened or address >= 0 then
    return nil
  end
  local name, _, module = opened:function_at(address)
  if module == "[kernel]" then
    if known_count == MOST_REMEMBERED then
      known, known_count = {}, 0
    end
    known[address], known_count = name, known_count + 1
  end
  return name, module
end

---@param address integer
---@return string? name
---@return string? message
---@return integer? errno
function kernel_symbols.name(address)
  local symbols, message, code = open()
  if not symbols then
    return nil, message, code
  end
  local variable = address < 0 and not known[address] and symbols:variable_at(address)
  return variable or kernel_symbols.function_at(address) or ("0x%x"):format(address)
end

---@param address integer
---@param list string[] notes
---@return string
function kernel_symbols.spell(address, list)
  local problem = kernel_symbols.problem()
  if problem then
    notes.add(list, problem)
    return ("0x%x"):format(address)
  end
  return (assert(kernel_symbols.name(address)))
end

---@param symbol string
---@return string
local function why_missing(symbol)
  local hint = suggest.hint(symbol, kallsyms.names() or {})
  return ("the kernel and its loaded modules have no symbol '%s'%s; a variable is listed only by a kernel "
    .. "built with CONFIG_KALLSYMS_ALL"):format(text.printable(symbol), hint:gsub("%?$", ""))
end

---@param symbol string
---@return integer? address
---@return string? message
---@return integer? errno
function kernel_symbols.address_of(symbol)
  local symbols, message, code = open()
  if not symbols then
    return nil, message, code
  end
  local all, globals = symbols:named(symbol), {}
  for _, each in ipairs(all) do
    if each.is_global then
      globals[#globals + 1] = each
    end
  end
  local chosen = globals[1] and globals or all
  if not chosen[1] then
    return nil, why_missing(symbol), errno.ENOENT
  elseif chosen[2] then
    return nil, ("the kernel has %d symbols named '%s'; take the address of the one you mean from "
      .. "/proc/kallsyms"):format(#chosen, symbol), errno.EINVAL
  end
  return chosen[1].address
end

return kernel_symbols
