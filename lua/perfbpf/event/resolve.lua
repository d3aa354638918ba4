-- Resolves one member of an event string, trying each lookup in turn.
local breakpoint = require "perfbpf.event.breakpoint"
local check = require "perfbpf.util.check"
local errno = require "perfbpf.util.errno"
local glob = require "perfbpf.event.glob"
local grammar = require "perfbpf.event.grammar"
local modifiers = require "perfbpf.event.modifiers"
local numbers = require "perfbpf.util.numbers"
local specs = require "perfbpf.event.spec"

local resolve = {}

--- A member, taken apart at its first colon.
---@class perfbpf.event.Query
---@field written string the head, with its spaces
---@field name string up to the first colon
---@field rest string from that colon on, or empty
---@field terms perfbpf.event.Term[]
---@field has_terms boolean whether there are slashes
---@field is_in_system? boolean it starts with a system of tracepoints, and so is no vendor's name
---@field doubt? string libpfm4's objection to a name that it knows in part
---@field obstacle? { message: string, errno: integer } why a lookup could not be asked

---@class perfbpf.event.Found
---@field specs perfbpf.event.Spec[]
---@field rest string the modifiers that the lookup left, with their colon
---@field took_terms? boolean
---@field modifiers perfbpf.event.Modifiers

--- Looks in one list of names. Gives nothing if the name is not there, and a refusal if it is misused.
---@alias perfbpf.event.Lookup
---| fun(query: perfbpf.event.Query, context: perfbpf.event.Context): table?, string?, integer?

---@param query perfbpf.event.Query
---@return boolean
local function ends_after_name(query)
  return query.rest == "" or modifiers.resemble(query.rest:sub(2))
end

---@param placements perfbpf.event.Placement[]
---@param query perfbpf.event.Query
---@param context perfbpf.event.Context
---@return table?, string?, integer?
local function on_pmus(placements, query, context)
  if not placements[1] then
    return nil
  end
  local spec, problem, code = require("perfbpf.event.pmu").encode(placements, query.terms, context)
  return spec and { specs = { spec }, rest = query.rest, took_terms = true }, problem, code
end

---@type perfbpf.event.Lookup
local function from_breakpoint(query, context)
  if query.name:lower() ~= "mem" or query.rest == "" then
    return nil
  end
  local spec, rest, code = breakpoint.parse(query.written:match(":(.*)"), context.options.target)
  if not spec then
    return nil, rest, code or errno.EINVAL
  end
  return { specs = { spec }, rest = rest }
end

--- "TYPE:CONFIG", the attr's own numbers.
---@type perfbpf.event.Lookup
local function from_numbers(query, context)
  local written, rest = query.rest:match("^:(%w+)(.*)$")
  local type, config = numbers.unsigned(query.name), numbers.unsigned(written or "")
  if not type or not config or type >> 32 ~= 0 then
    return nil
  end
  local spec = require("perfbpf.event.describe").spec_of(specs.attr(type, config), context)
  spec.name = ""
  return { specs = { spec }, rest = rest }
end

---@type perfbpf.event.Lookup
local function from_generic(query, context)
  local spec = require("perfbpf.event.generic").find(query.name, context)
  return spec and { specs = { spec }, rest = query.rest }
end

---@type perfbpf.event.Lookup
local function from_pmu(query, context)
  if not query.has_terms or query.rest ~= "" then
    return nil
  end
  return on_pmus(require("perfbpf.event.pmu").named(query.name, context), query, context)
end

---@type perfbpf.event.Lookup
local function from_alias(query, context)
  return on_pmus(require("perfbpf.event.pmu").with_alias(query.name, context), query, context)
end

---@type perfbpf.event.Lookup
local function from_tracepoint(query, context)
  local name, rest = query.rest:match("^:([^:]+)(.*)$")
  if not name then
    return nil
  end
  local tracepoint = require "perfbpf.event.tracepoint"
  local list, message, code = tracepoint.find(query.name, name, context)
  if not list then
    if not ends_after_name(query) then
      query.obstacle = { message = assert(message), errno = assert(code) }
    end
    return nil
  elseif glob.is_pattern(query.name .. name) then
    for _, spec in ipairs(list) do
      spec.name, spec.glob = spec.tracepoint .. rest, query.name .. ":" .. name
    end
  end
  query.is_in_system = not list[1] and not ends_after_name(query)
    and tracepoint.is_system(query.name, context)
  return list[1] and { specs = list, rest = rest }
end

---@type perfbpf.event.Lookup
local function from_vendor(query, context)
  local placements = require("perfbpf.event.vendor").with_alias(query.name, context)
  for _, placement in ipairs(placements) do
    if placement.alias.problem then -- libpfm4 may yet know it
      query.obstacle = { message = placement.alias.problem, errno = errno.EPROTO }
      return nil
    end
  end
  return on_pmus(placements, query, context)
end

---@type perfbpf.event.Lookup
local function from_libpfm(query, context)
  if query.is_in_system then
    return nil
  end
  local found, problem = require("perfbpf.event.libpfm").find(query.name .. query.rest, context)
  query.doubt = problem
  return found
end

-- "a:u" is a name with modifiers before it is a tracepoint, and "a:b" the other way round. There,
-- the lookups that take no second part serve only to say what is wrong with the modifiers.
local NAME_FIRST = {
  from_breakpoint, from_generic, from_pmu, from_alias, from_tracepoint, from_vendor, from_libpfm,
}
local TRACEPOINT_FIRST = {
  from_breakpoint, from_numbers, from_tracepoint, from_generic, from_libpfm, from_alias, from_vendor,
}
local LIBPFM_ONLY = { from_libpfm }

---@param query perfbpf.event.Query
---@return perfbpf.event.Lookup[]
local function lookups_for(query)
  if query.name == "" or query.name == "metric" and query.rest ~= "" then
    return {}
  elseif query.rest:find("^::") then
    return LIBPFM_ONLY
  end
  return ends_after_name(query) and NAME_FIRST or TRACEPOINT_FIRST
end

--- Gives nothing for a name that is unknown.
---@type perfbpf.event.Lookup
local function search(query, context)
  for _, lookup in ipairs(lookups_for(query)) do
    local found, message, code = lookup(query, context)
    if found or message then
      return found, message, code
    end
  end
  if query.obstacle and not query.doubt then
    return nil, query.obstacle.message, query.obstacle.errno
  end
  return nil
end

--- Spaces mean nothing, unless they stand for the dashes of "page faults".
---@param member perfbpf.event.Member
---@param terms perfbpf.event.Term[]
---@return perfbpf.event.Query
local function query_of(member, terms)
  local written, rest = member.head:match("^([^:]*)(.*)$")
  local dashed, spaces = grammar.trim(written):gsub("%s+", "-")
  local name = written:gsub("%s", "")
  if spaces > 0 and require("perfbpf.event.generic").encode(dashed) then
    name = dashed
  end
  return {
    written = member.head, name = name, rest = rest:gsub("%s", ""), terms = terms,
    has_terms = member.terms ~= nil,
  }
end

--- Gives one spec, or a list for a glob.
---@param member perfbpf.event.Member
---@param options perfbpf.event.Options
---@return table?, string?, integer?
local function parse_probe(member, options)
  local parse = options.parsers and options.parsers[member.probe_kind]
  if parse then
    return parse(member.head, options.target)
  elseif glob.is_pattern(member.head) then
    return require("perfbpf.event.sites.globs").parse(member.head, options)
  end
  return require("perfbpf.event.sites").parse(member.head, options)
end

---@param member perfbpf.event.Member
---@param options perfbpf.event.Options
---@return perfbpf.event.Found?, string?, integer?
local function resolve_probe(member, options)
  local parsed, message, code = parse_probe(member, options)
  if not parsed then
    return nil, message, code or errno.EINVAL
  elseif not parsed[1] then
    parsed.name, parsed.probe_name = member.text, member.head
    return { specs = { parsed }, rest = "", modifiers = {} }
  end
  for _, spec in ipairs(parsed) do
    spec.glob = member.head
  end
  return { specs = parsed, rest = "", modifiers = {} }
end

---@param found perfbpf.event.Found
---@param member perfbpf.event.Member
---@param terms perfbpf.event.Term[]
---@return string? problem
local function finish(found, member, terms)
  local tail = (member.tail or ""):gsub("%s", "")
  if found.rest == ":" or tail == ":" then
    return "a ':' must be followed by modifiers, such as ':u'"
  end
  local letters, problem = modifiers.parse(found.rest:gsub("^:", "") .. tail:gsub("^:", ""))
  found.modifiers = letters or {}
  for _, spec in ipairs(found.specs) do
    if terms[1] and not found.took_terms then
      problem = problem or require("perfbpf.event.terms").apply(spec, terms)
    end
    spec.name = spec.name == "" and member.text or spec.name
  end
  return problem
end

---@param member perfbpf.event.Member
---@return perfbpf.event.Term[]?, string?
local function terms_of(member)
  if not member.terms then
    return {}
  end
  local terms, problem = require("perfbpf.event.terms").parse(member.terms)
  for _, term in ipairs(terms or {}) do
    term.keeps_bits = member.is_perfs
  end
  return terms, problem
end

---@param member perfbpf.event.Member
---@param problem string?
---@param code integer?
---@return nil, string, integer?
local function refuse(member, problem, code)
  return nil, ("event %s: %s"):format(check.describe(member.text), problem), code
end

--- An unknown name gives no errno, and a problem only if a lookup that knows part of it has an objection.
---@param member perfbpf.event.Member
---@param context perfbpf.event.Context
---@return perfbpf.event.Found? found
---@return string? problem
---@return integer? errno
function resolve.member(member, context)
  if member.probe_kind then
    return resolve_probe(member, context.options)
  end
  local terms, problem = terms_of(member)
  if not terms then
    return refuse(member, problem, errno.EINVAL)
  end
  local query = query_of(member, terms)
  local found, message, code = search(query, context)
  if not found and not message then
    return nil, query.doubt
  elseif not found then
    return refuse(member, message, code or errno.EINVAL)
  end
  problem = finish(found, member, terms)
  if problem then
    return refuse(member, problem, errno.EINVAL)
  end
  return found
end

return resolve
