-- Loads as few programs as serve a Lua function at all the sites of some events.
local compile = require "perfbpf.bpf.compile"
local fired = require "perfbpf.bpf.fired"

local probe_programs = {}

---@class perfbpf.bpf.Programs
---@field list perfbpf.Program[]
---@field by_variant table<perfbpf.event.Variant, perfbpf.Program>

---@class perfbpf.bpf.ProgramsRequest
---@field specs perfbpf.event.Spec[]
---@field provider_of table<perfbpf.event.Spec, perfbpf.bpf.Provider>
---@field index_of table<perfbpf.event.Spec, integer>
---@field fn function
---@field filter? function for the programs that the kernel runs for every task
---@field count? function runs in those programs for each hit that passes
---@field choose function picks a provider, as in bpf/shortcuts.lua
---@field in_target? function
---@field shared perfbpf.bpf.LinkState its guard takes the programs

--- Sites that could share a program, as far as their provider can tell.
---@class perfbpf.bpf.Peers
---@field [integer] perfbpf.bpf.Peer
---@field provider perfbpf.bpf.Provider
---@field all? perfbpf.bpf.Peers what these were split from, whose fields the function may name

---@param request perfbpf.bpf.ProgramsRequest
---@return perfbpf.bpf.Peers[]
local function find_peers(request)
  local list, by_key, loaded_apart = {}, {}, {}
  for _, spec in ipairs(request.specs) do
    local provider = request.provider_of[spec]
    if provider.load_fields and not loaded_apart[provider] then
      loaded_apart[provider] = { provider = provider }
    end
    for _, variant in ipairs(spec.variants) do
      local key = ("%p %p %s"):format(provider, provider.load_fields and spec,
        provider.program_key and provider.program_key(variant) or "")
      if not by_key[key] then
        by_key[key] = { provider = provider, all = loaded_apart[provider] }
        list[#list + 1] = by_key[key]
      end
      local peer = { spec = spec, variant = variant, index = request.index_of[spec] }
      table.insert(by_key[key], peer)
      if loaded_apart[provider] then
        table.insert(loaded_apart[provider], peer)
      end
    end
  end
  return list
end

--- Parts the sites that the code for the first one serves from the rest.
---@param peers perfbpf.bpf.Peers
---@param keys table<perfbpf.compiler.SiteKey, true>
---@return perfbpf.bpf.Peers served
---@return perfbpf.bpf.Peers rest
local function split(peers, keys)
  local wanted, all = {}, peers.all or peers
  local served, rest = { provider = peers.provider, all = all }, { provider = peers.provider, all = all }
  for key in pairs(peers[2] and keys or {}) do
    wanted[key] = key(peers[1].spec, peers[1].variant)
  end
  for _, site in ipairs(peers) do
    local is_served = true
    for key, value in pairs(wanted) do
      is_served = is_served and key(site.spec, site.variant) == value
    end
    table.insert(is_served and served or rest, site)
  end
  return served, rest
end

--- All that runs before the function. The hits of other events come first, as they may be far the most.
---@param request perfbpf.bpf.ProgramsRequest
---@param provider perfbpf.bpf.Provider
---@return function?
local function filter_for(request, provider)
  local picks, passes, count, test = provider.picks_events, request.filter, request.count, fired.test
  if not provider.sees_every_task then
    return nil
  elseif not (picks or count) then
    return passes
  end
  return function(ctx)
    if picks and not test("before") then
      return false
    elseif passes and not passes(ctx) then
      return false
    elseif picks and not test("after") then
      return false
    elseif count then
      count()
    end
    return true
  end
end

---@param request perfbpf.bpf.ProgramsRequest
---@param peers perfbpf.bpf.Peers
---@return perfbpf.compiler.Compiled?, perfbpf.bpf.CompileFailure?
local function translate(request, peers)
  local provider, first = peers.provider, peers[1]
  local compiled, failure = compile.translate(provider.kind, request.fn, {
    provider = provider, spec = first.spec, variant = first.variant, peers = peers, shared = request.shared,
    filter = filter_for(request, provider), in_target = request.in_target,
  })
  if failure and request.specs[2] then
    failure.message = ("%s\n  compiled for %s"):format(failure.message, fired.name_of(first.spec))
  end
  return compiled, failure
end

--- Loads the program for the first of the sites, and for all others that it serves.
---@param request perfbpf.bpf.ProgramsRequest
---@param peers perfbpf.bpf.Peers
---@param programs perfbpf.bpf.Programs
---@return perfbpf.bpf.Peers? rest
---@return string? message
---@return integer? errno
---@return string? log
local function load_first(request, peers, programs)
  local compiled, failure = translate(request, peers)
  if compiled and peers.provider.can_run and not peers.provider.can_run(compiled) then
    peers.provider = request.choose(peers[1].spec, peers.provider.original, true)
    for _, site in ipairs(peers) do
      request.provider_of[site.spec] = peers.provider
    end
    compiled, failure = translate(request, peers)
  end
  local served, rest = split(peers, compiled and compiled.site_keys or {})
  if rest[1] and peers.provider.picks_events then
    compiled, failure = translate(request, served)
  end
  if not compiled then
    return compile.refuse(assert(failure))
  end
  local program, message, code, log = request.shared.guard:hold(
    compile.load(peers.provider.kind, compiled, compile.name_of(request.fn), peers[1].spec, peers.provider))
  if not program then
    return nil, message, code, log
  end
  table.insert(programs.list, program)
  for _, site in ipairs(served) do
    programs.by_variant[site.variant] = program
  end
  return rest
end

---@param request perfbpf.bpf.ProgramsRequest
---@return perfbpf.bpf.Programs?, string?, integer?, string? log
function probe_programs.load(request)
  local programs = { list = {}, by_variant = {} }
  for _, peers in ipairs(find_peers(request)) do
    while peers[1] do
      local rest, message, code, log = load_first(request, peers, programs)
      if not rest then
        return nil, message, code, log
      end
      peers = rest
    end
  end
  return programs
end

return probe_programs
