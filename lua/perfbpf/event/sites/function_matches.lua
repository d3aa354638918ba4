-- The functions of a file that a glob matches, by the names that people read.
local demangle = require "perfbpf.symbols.demangle"
local errno = require "perfbpf.util.errno"
local functions = require "perfbpf.event.sites.functions"
local glob = require "perfbpf.event.glob"
local matches = require "perfbpf.event.sites.matches"
local place = require "perfbpf.event.sites.place"

local function_matches = {}

local MANGLED = "^_[ZR]"

---@class perfbpf.event.FunctionMatch: perfbpf.event.Match
---@field symbols perfbpf.symbols.Symbol[] overloads, versions and namesakes

--- Go's linker marks some data as functions, and gives a function's name to its wrapper as well.
---@param elf perfbpf.symbols.Elf
---@param go_table perfbpf.symbols.GoTable
---@param symbols perfbpf.symbols.Symbol[]
---@return perfbpf.symbols.Symbol[]
local function among_go(elf, go_table, symbols)
  local has_symbols, kept, assembly_at = not elf:is_stripped(), {}, {}
  for _, symbol in ipairs(symbols) do
    local found, plain = go_table:function_at(symbol.address), symbol.name:match("^(.*)%.abi0$")
    symbol.is_go = found ~= nil
    if found and plain and not found.is_compiled then
      symbol.name, assembly_at[plain] = plain, symbol.address
    end
  end
  for _, symbol in ipairs(symbols) do
    local is_wrapper = symbol.name:find("%.abi0$") and symbol.is_go
      or (assembly_at[symbol.name] or symbol.address) ~= symbol.address
    local is_marker = symbol.size == 0 or not symbol.is_go and symbol.name:find("^go[:.]")
    if not (is_wrapper or is_marker) then
      kept[#kept + 1] = symbol
    end
  end
  for _, symbol in ipairs(has_symbols and {} or go_table:symbols()) do
    symbol.is_go, kept[#kept + 1] = true, symbol
  end
  return kept
end

--- The functions whose names hold some text, or are mangled. A mere label may mark data, and is not taken.
---@param elf perfbpf.symbols.Elf
---@param part string
---@return perfbpf.symbols.Symbol[]
local function candidates(elf, part)
  local symbols, tables = {}, { elf:dynamic_table() }
  table.move(elf:static_tables(), 1, #elf:static_tables(), #tables + 1, tables)
  for _, symbol_table in ipairs(tables) do
    for _, symbol in ipairs(symbol_table:functions_with(part)) do
      local bare, marks, version = symbol.name:match("^([^@]+)(@@?)(.+)")
      if bare then
        symbol.name, symbol.version, symbol.default = bare, version, marks == "@@"
      end
      symbols[#symbols + 1] = symbol
    end
  end
  local go_table = elf:has_go() and require("perfbpf.symbols.go").table_of(elf)
  return go_table and among_go(elf, go_table, symbols) or symbols
end

--- A C++ template's name begins with the type that it returns.
---@param name string
---@return string
local function without_result(name)
  local outline = name:gsub("%b<>", function(inner) return ("_"):rep(#inner) end)
  outline = outline:gsub("%b()", function(inner) return ("_"):rep(#inner) end):gsub("operator.*", "")
  return name:sub(outline:match("^.* ()") or 1)
end

--- The name under which a symbol matches. A compiler's copy of a function matches as the function does, but
--- keeps its suffix, since its arguments may differ. No call leads to the other pieces of a function.
---@param symbol perfbpf.symbols.Symbol
---@param pattern string
---@param is_match fun(name: string): boolean
---@return string?
local function matching_name(symbol, pattern, is_match)
  local linked = symbol.name
  if symbol.is_go or not linked:find(".", 1, true) and not linked:find(MANGLED) then
    return is_match(linked) and linked or nil
  end
  local suffix = select(2, demangle.rust(linked)) or linked:match("%..*") or ""
  local original = linked:sub(1, #linked - #suffix)
  if suffix:find("%.cold") or suffix:find("%.part%.") then
    return nil
  end
  suffix = suffix:gsub("%.llvm%.%d+", ""):gsub("%.lto_priv%.%d+", "") -- mere renamings
  local name = original
  if not pattern:find(MANGLED) then
    name = demangle.bare(original)
    if pattern:find("[(<]") and not is_match(name) then
      name = pattern:find("(", 1, true) and demangle.full(original) or demangle.short(original)
    end
  end
  local is_matched = is_match(name) or suffix ~= "" and is_match(name .. suffix)
    or name:find(" ", 1, true) and is_match(without_result(name))
  return is_matched and name .. suffix or nil
end

--- Of the names of one piece of code, the lowest is the one that programs call it by.
---@param symbol perfbpf.symbols.Symbol
---@param name string
---@return integer
local function flaws_of(symbol, name)
  local flaws = math.min(#name:match("^_*"), 3) << 1
  flaws = flaws | (symbol.binding == "local" and 16 or 0) | (symbol.default == false and 8 or 0)
  flaws = flaws | (symbol.type == "ifunc" and symbol.binding == "weak" and 1 or 0) -- as index is to strchr
  return flaws << 16 | math.min(#name, 0xffff)
end

---@alias perfbpf.event.Named { symbol: perfbpf.symbols.Symbol, name: string, flaws: integer }

---@param a perfbpf.event.Named
---@param b perfbpf.event.Named
---@return boolean
local function is_better(a, b)
  return a.flaws < b.flaws or a.flaws == b.flaws and a.name < b.name
end

--- Gives each address to its best name. An IFUNC's address is its resolver's, which is another function.
---@param named perfbpf.event.Named[]
---@return perfbpf.event.FunctionMatch[] the best names first
local function without_aliases(named)
  table.sort(named, is_better)
  local list, by_name, owners, is_listed = {}, {}, { ["function"] = {}, ifunc = {} }, {}
  for _, each in ipairs(named) do
    local name, symbol = each.name, each.symbol
    local owner = owners[symbol.type][symbol.address]
    if not owner then
      if not by_name[name] then
        by_name[name] = { name = name, symbols = {}, aliases = {} }
        list[#list + 1] = by_name[name]
      end
      owners[symbol.type][symbol.address] = by_name[name]
      table.insert(by_name[name].symbols, symbol)
    elseif not is_listed[name] then
      table.insert(owner.aliases, name)
    end
    is_listed[name] = true
  end
  return list
end

--- Whether the text is the very name of a function, as with `operator*` or Go's `(*T).Method`.
---@param elf perfbpf.symbols.Elf
---@param written string
---@return boolean
function function_matches.is_name(elf, written)
  local name, offset = place.split(written)
  return offset ~= 0 or not name or functions.has(elf, name)
end

---@param elf perfbpf.symbols.Elf
---@param written string a pattern, which may end with "@" and a pattern of versions, or with "@plt"
---@return perfbpf.event.FunctionMatch[]
function function_matches.find(elf, written)
  local pattern, version = written:match("^([^@]+)@@?(.+)$")
  pattern = pattern or written
  local is_match, is_version = glob.compile_symbol(pattern), version and glob.compile_symbol(version)
  local symbols = version == "plt" and require("perfbpf.symbols.plt").symbols(elf)
    or candidates(elf, glob.longest_text(pattern))
  local named = {}
  for _, symbol in ipairs(symbols) do
    local name = (not version or symbol.version and is_version(symbol.version))
      and matching_name(symbol, pattern, is_match)
    if name and functions.is_code(elf, elf:offset_of(symbol.address)) then
      name = version and name .. "@" .. symbol.version or name
      named[#named + 1] = { symbol = symbol, name = name, flaws = flaws_of(symbol, name) }
    end
  end
  return without_aliases(named)
end

---@param elf perfbpf.symbols.Elf
---@param pattern string
---@return nil, string, integer
function function_matches.refuse(elf, pattern)
  local names = {}
  for index, match in ipairs(function_matches.find(elf, "*")) do
    names[index] = match.name
  end
  local message = ("no function of %s matches '%s'"):format(elf.path, pattern)
  if elf:is_stripped() and not elf:has_go() then
    message = message .. "; it is stripped, so install its debug symbols"
  end
  if elf.debug_problem then
    message = ("%s (%s)"):format(message, elf.debug_problem)
  end
  return nil, message .. matches.hint(pattern, names), errno.ENOENT
end

--- Different IFUNCs may choose the same code, which then goes to the first that asks for it.
---@param elf perfbpf.symbols.Elf
---@param match perfbpf.event.FunctionMatch
---@param request perfbpf.event.Request
---@param taken table<integer, true> the offsets that earlier matches have
---@return perfbpf.event.Site[]?, string?, integer?
function function_matches.sites(elf, match, request, taken)
  local offsets, message, code = functions.entry_offsets(elf, match.symbols)
  if not offsets then
    return nil, message, code
  end
  local own = {}
  for _, offset in ipairs(offsets) do
    if not taken[offset] then
      own[#own + 1], taken[offset] = offset, true
    end
  end
  if not own[1] then
    return {}
  end
  return functions.sites_at(elf, own, request)
end

return function_matches
