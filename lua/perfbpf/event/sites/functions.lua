-- Where a uprobe goes: the file offsets of a function, of FUNCTION+OFFSET, or a bare offset.
local demangle = require "perfbpf.symbols.demangle"
local errno = require "perfbpf.util.errno"
local ifunc = require "perfbpf.event.sites.ifunc"
local place = require "perfbpf.event.sites.place"
local suggest = require "perfbpf.util.suggest"
local vector = require "perfbpf.event.sites.vector"

local functions = {}

-- The copies that a compiler makes of a whole function, as opposed to its .cold and .part pieces.
local CLONE_SUFFIXES = { constprop = true, isra = true, lto_priv = true, llvm = true }
local GO_ASSEMBLY_SUFFIX = ".abi0"

---@param elf perfbpf.symbols.Elf
---@param offset integer?
---@return boolean
function functions.is_code(elf, offset)
  if not offset then
    return false
  end
  for _, segment in ipairs(elf:code_segments()) do
    if math.ult(offset - segment.offset, segment.size) then
      return true
    end
  end
  return false
end

---@param elf perfbpf.symbols.Elf
---@param symbols perfbpf.symbols.Symbol[]
---@param accept fun(symbol: perfbpf.symbols.Symbol): any
---@return perfbpf.symbols.Symbol[]
local function select_code(elf, symbols, accept)
  local selected = {}
  for _, symbol in ipairs(symbols) do
    if symbol.type ~= "object" and accept(symbol) and functions.is_code(elf, elf:offset_of(symbol.address))
    then
      selected[#selected + 1] = symbol
    end
  end
  return selected
end

--- As `elf:symbols`, with the names that a stripped Go program keeps for itself.
---@param elf perfbpf.symbols.Elf
---@param name? string
---@return perfbpf.symbols.Symbol[]
local function symbols_of(elf, name)
  local symbols = elf:symbols(name)
  local go_table = elf:has_go() and elf:is_stripped() and require("perfbpf.symbols.go").table_of(elf)
  local kept = go_table and go_table:symbols(name) or {}
  return table.move(kept, 1, #kept, #symbols + 1, symbols)
end

--- The name of the function that a symbol is a whole copy of; nil for a piece of one.
---@param name string
---@return string?
local function original_name(name)
  local original, suffixes = name:match("^([^.]+)(.*)$")
  local rust, rust_suffix = demangle.rust(name) -- which may hold dots
  if rust and rust_suffix then
    original, suffixes = name:sub(1, #name - #rust_suffix), rust_suffix
  end
  for word in (suffixes or ""):gmatch("%.([%a_]+)") do
    if not CLONE_SUFFIXES[word] then
      return nil
    end
  end
  return original
end

--- Matches compilers' clones, and C++ and Rust names with or without their parameters or generic arguments.
---@param name string
---@return fun(symbol: perfbpf.symbols.Symbol): any
local function loosely_named(name)
  local wanted = name:gsub("%s", "")
  local word = not name:find("operator") and name:match("^[^(<]*"):match("[%w_]+$") or ""
  return function(symbol)
    if not symbol.name:find(word, 1, true) then
      return false
    end
    local original = original_name(symbol.name)
    return original and (demangle.bare(original):gsub("%s", "") == wanted
      or demangle.full(original):gsub("%s", "") == wanted)
  end
end

---@param elf perfbpf.symbols.Elf
---@param name string
---@return nil, string, integer
local function refuse_missing(elf, name)
  local names = {}
  local bare = name:match("^[^@]*")
  for _, symbol in ipairs(symbols_of(elf)) do
    if symbol.name == name then
      return nil, ("'%s' in %s is data, not a function"):format(name, elf.path), errno.EINVAL
    elseif symbol.type == "function" or symbol.type == "ifunc" then
      if symbol.name == bare and symbol.version then
        names[#names + 1] = bare .. "@" .. symbol.version
      elseif name:find("(", 1, true) then
        names[#names + 1] = demangle.full(symbol.name)
      else
        names[#names + 1] = demangle.short(symbol.name)
      end
    end
  end
  local message = ("%s has no function '%s'"):format(elf.path, name)
  local lacks_names = elf:is_stripped() and not elf:has_go()
  if lacks_names then
    message = message .. "; it is stripped, so install its debug symbols or give a file offset "
      .. "in place of the name, such as 0x1149"
  end
  if elf.debug_problem then
    message = ("%s (%s)"):format(message, elf.debug_problem)
  end
  local near = suggest.nearest(name, names)
  if #near > 0 then
    message = message .. "; " .. suggest.phrase(near)
  elseif not lacks_names then
    message = message .. "; it may be inlined, or belong to a library"
  end
  return nil, message, errno.ENOENT
end

--- Go's linker gives a function in assembly a suffix, and its plain name to a wrapper that few calls take.
---@param elf perfbpf.symbols.Elf
---@param name string
---@return perfbpf.symbols.Symbol[]?
local function go_assembly(elf, name)
  local symbols = elf:symbols(name .. GO_ASSEMBLY_SUFFIX)
  local go_table = require("perfbpf.symbols.go").table_of(elf)
  local found = symbols[1] and go_table and go_table:function_at(symbols[1].address)
  return found and not found.is_compiled and symbols or nil
end

---@param elf perfbpf.symbols.Elf
---@param name string
---@return perfbpf.symbols.Symbol[]
local function symbols_named(elf, name)
  local bare, version = name:match("^([^@]+)@@?(.+)$")
  if bare and version == "plt" then
    local is_near = loosely_named(bare)
    return select_code(elf, require("perfbpf.symbols.plt").symbols(elf), function(stub)
      return stub.name == bare or is_near(stub)
    end)
  end
  local symbols = select_code(elf, symbols_of(elf, bare or name), function(symbol)
    return not version or symbol.version == version
  end)
  if elf:has_go() then
    symbols = go_assembly(elf, name) or symbols
  end
  return #symbols > 0 and symbols or select_code(elf, elf:symbols(), loosely_named(name))
end

--- Whether a function has a name that holds the signs of a glob.
---@param elf perfbpf.symbols.Elf
---@param name string
---@return boolean
function functions.has(elf, name)
  local may_be_demangled = name:find("[(<]") or name:find("operator") or name:find("%[abi:")
  return (may_be_demangled and symbols_named(elf, name) or symbols_of(elf, name))[1] ~= nil
end

---@param symbols perfbpf.symbols.Symbol[]
---@param name string
---@param notes string[]
local function note_choices(symbols, name, notes)
  local labels, seen, cloned = {}, {}, false
  for _, symbol in ipairs(symbols) do
    if not seen[symbol.address] then
      seen[symbol.address] = true
      labels[#labels + 1] = demangle.full(symbol.name)
        .. (symbol.version and "@" .. symbol.version or "")
      if symbol.name ~= name and symbol.name ~= name .. GO_ASSEMBLY_SUFFIX
        and original_name(symbol.name) ~= symbol.name:gsub("%.llvm%.%d+$", "") then -- a mere renaming
        cloned = true
      end
    end
  end
  table.sort(labels)
  if cloned then
    notes[#notes + 1] = ("'%s' is probed as the compiler's %s, whose arguments may differ")
      :format(name, table.concat(labels, ", "))
  elseif #labels > 1 then
    notes[#notes + 1] = ("'%s' names %d functions, and all are probed: %s")
      :format(name, #labels, table.concat(labels, ", "))
  end
end

---@param elf perfbpf.symbols.Elf
---@param symbols perfbpf.symbols.Symbol[]
---@return integer[]?, string?, integer?
function functions.entry_offsets(elf, symbols)
  local offsets, seen = {}, {}
  for _, symbol in ipairs(symbols) do
    ---@type integer[]?, string?, integer?
    local entries, message, code = { (elf:offset_of(symbol.address)) }, nil, nil
    if symbol.type == "ifunc" then
      entries, message, code = ifunc.offsets(elf, symbol)
    end
    if not entries then
      return nil, message, code
    end
    for _, offset in ipairs(entries) do
      if not seen[offset] then
        seen[offset] = true
        offsets[#offsets + 1] = offset
      end
    end
  end
  return offsets
end

---@param elf perfbpf.symbols.Elf
---@param offset integer that no symbol vouches for
---@param request perfbpf.event.Request
---@return integer[]?, string?, integer?
local function checked(elf, offset, request)
  if not functions.is_code(elf, offset) then
    return nil, ("%s has no code at offset %#x"):format(elf.path, offset), errno.EINVAL
  end
  local fits, message, code = require("perfbpf.event.sites.inner_place").check(elf, offset, request)
  return fits and { offset }, message, code
end

---@param elf perfbpf.symbols.Elf
---@param name string
---@param extra integer
---@param request perfbpf.event.Request
---@return integer[]?, string?, integer?
local function by_name(elf, name, extra, request)
  local symbols = symbols_named(elf, name)
  if #symbols == 0 then
    return refuse_missing(elf, name)
  end
  local offsets, message, code = functions.entry_offsets(elf, symbols)
  if offsets and extra == 0 then
    note_choices(symbols, name, request.notes)
  end
  if not offsets or extra == 0 then
    return offsets, message, code
  elseif request.returns then
    return nil, "a return probe takes a function, without an offset", errno.EINVAL
  elseif #offsets > 1 or symbols[1].type == "ifunc" then
    return nil, ("'%s' has several implementations; name one to add an offset to"):format(name),
      errno.EINVAL
  elseif symbols[1].size > 0 and not math.ult(extra, symbols[1].size) then
    return nil, ("'%s' is only %d bytes long"):format(name, symbols[1].size), errno.ERANGE
  end
  return checked(elf, offsets[1] + extra, request)
end

---@param elf perfbpf.symbols.Elf
---@param address integer
---@return boolean
local function starts_function(elf, address)
  local range = require("perfbpf.symbols.outline").range_at(elf, address)
  return select(2, elf:function_at(address)) == address or range ~= nil and range.start == address
end

--- A breakpoint inside an instruction corrupts the program, so an address that was given by mistake
--- is refused even where it could pass for an offset.
---@param elf perfbpf.symbols.Elf
---@param offset integer
---@param request perfbpf.event.Request
---@return integer[]?, string?, integer?
local function by_offset(elf, offset, request)
  local address, meant = functions.is_code(elf, offset) and elf:address_of(offset), elf:offset_of(offset)
  local mistaken = not address or select(2, elf:function_at(offset)) == offset
    and not starts_function(elf, address)
  if mistaken and functions.is_code(elf, meant) then
    return nil, ("%#x is an address, and a probe takes a file offset: write %#x")
      :format(offset, meant), errno.EINVAL
  end
  return checked(elf, offset, request)
end

---@param elf perfbpf.symbols.Elf
---@param offsets integer[]
---@param request perfbpf.event.Request
---@return perfbpf.event.Site[]?, string?, integer?
function functions.sites_at(elf, offsets, request)
  local sites, message, code = vector.safe_sites(elf, offsets, request)
  if not sites then
    return nil, message, code
  end
  for _, site in ipairs(elf:has_go() and sites or {}) do
    local go_sites = require "perfbpf.event.sites.go"
    go_sites.describe(elf, site)
    if site.go and not request.returns then
      go_sites.skip_stack_check(elf, site, request)
    end
  end
  if request.returns then
    return require("perfbpf.event.sites.returns").find(elf, sites, request)
  end
  return sites
end

--- For an offset that a script has put in an attr itself. It is taken as it is, or refused.
---@param elf perfbpf.symbols.Elf
---@param request perfbpf.event.Request
---@return perfbpf.event.Site[]?, string?, integer?
function functions.vet(elf, request)
  local offset = select(2, place.split(request.name)) ---@type integer?
  local offsets, message, code
  if offset and functions.is_code(elf, offset) then
    offset, message, code = vector.place_meant(elf, offset)
  end
  if offset then
    offsets, message, code = checked(elf, offset, request)
  end
  if not offsets then
    return nil, message, code
  end
  return functions.sites_at(elf, offsets, request)
end

---@param elf perfbpf.symbols.Elf
---@param request perfbpf.event.Request
---@return perfbpf.event.Site[]?, string?, integer?
function functions.find(elf, request)
  local name, number = place.split(request.name)
  local offsets, message, code
  if name then
    offsets, message, code = by_name(elf, name, number, request)
  else
    offsets, message, code = by_offset(elf, number, request)
  end
  if not offsets then
    return nil, message, code
  end
  local sites, reason, sites_code = functions.sites_at(elf, offsets, request)
  if sites and number ~= 0 and not request.returns then
    sites[1].is_inner = not starts_function(elf, elf:address_of(offsets[1]) --[[@as integer]]) or nil
  end
  return sites, reason, sites_code
end

return functions
