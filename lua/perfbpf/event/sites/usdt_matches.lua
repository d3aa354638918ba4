-- The USDT probes of a file that a glob matches.
local errno = require "perfbpf.util.errno"
local glob = require "perfbpf.event.glob"
local matches = require "perfbpf.event.sites.matches"
local usdt = require "perfbpf.event.sites.usdt"

local usdt_matches = {}

---@class perfbpf.event.UsdtMatch: perfbpf.event.Match
---@field markers perfbpf.symbols.Usdt[] the file's note on each of its sites

--- Providers and names are identifiers, so a pattern is never one.
---@return boolean
function usdt_matches.is_name()
  return false
end

---@param elf perfbpf.symbols.Elf
---@param written string a pattern for "PROVIDER:NAME", or for the name alone
---@return perfbpf.event.UsdtMatch[]
function usdt_matches.find(elf, written)
  local dashless = written:gsub("([^[]*)(%[?[^%]]*)", function(plain, set)
    return usdt.canonical(plain) .. set
  end)
  local is_match, has_provider = glob.compile_symbol(dashless), written:find(":", 1, true)
  local list, by_name = {}, {}
  for _, marker in ipairs(elf:usdt()) do
    local name = marker.provider .. ":" .. marker.name
    if usdt.is_live(marker) and is_match(usdt.canonical(has_provider and name or marker.name)) then
      if not by_name[name] then
        by_name[name] = { name = name, markers = {} }
        list[#list + 1] = by_name[name]
      end
      table.insert(by_name[name].markers, marker)
    end
  end
  return list
end

---@param elf perfbpf.symbols.Elf
---@param pattern string
---@return nil, string, integer
function usdt_matches.refuse(elf, pattern)
  local names = {}
  for index, match in ipairs(usdt_matches.find(elf, "*")) do
    names[index] = pattern:find(":", 1, true) and match.name or match.markers[1].name
  end
  if not names[1] then
    return usdt.refuse_none(elf.path)
  end
  return nil, ("no USDT probe of %s matches '%s'%s"):format(elf.path, pattern, matches.hint(pattern, names)),
    errno.ENOENT
end

---@param elf perfbpf.symbols.Elf
---@param match perfbpf.event.UsdtMatch
---@param request perfbpf.event.Request
---@return perfbpf.event.Site[]?, string?, integer?
function usdt_matches.sites(elf, match, request)
  return usdt.sites_of(elf, match.markers, request)
end

return usdt_matches
