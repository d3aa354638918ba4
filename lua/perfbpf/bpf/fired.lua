-- Which event fired, for a program that may serve many. The link tells it by a cookie, unless the context
-- has a way of its own. Where there is neither, each event gets a program.
local BUILTINS = require "perfbpf.compiler.builtins"
local integers = require "perfbpf.compiler.integers"

local fired = {}

local UNKNOWN_EVENT = "the kernel did not tell which event had fired"

--- One place where a program is to run.
---@class perfbpf.bpf.Peer
---@field spec perfbpf.event.Spec
---@field variant perfbpf.event.Variant
---@field index integer the event's place in the list that is attached, from 1

---@class perfbpf.compiler.Context
---@field event_index? fun(lowering: perfbpf.compiler.Lowering): perfbpf.compiler.Operand a site's `index`
---@field tests? table<"before"|"after", perfbpf.bpf.HitTest> for a provider that `picks_events`: one runs
---  before the target's filter, and one after it

--- Goes on where the hit is of one of the program's events, and gives the block where it is not.
---@alias perfbpf.bpf.HitTest fun(lowering: perfbpf.compiler.Lowering): perfbpf.compiler.Block

-- The compiler puts a list in the map of constants only from this length on.
local SHORTEST_PACKED = 4

--- In a kernel function of the library's own: the `index` of the event that fired.
---@return integer
function fired.index()
  error("fired.index runs only in the kernel")
end

--- Likewise: whether the hit passes one of the context's `tests`.
---@param _name "before"|"after"
---@return boolean
function fired.test(_name)
  error("fired.test runs only in the kernel")
end

BUILTINS[fired.index] = function(lowering) return lowering.context.event_index(lowering) end
BUILTINS[fired.test] = function(lowering, name)
  local lower = lowering.context.tests[name]
  lowering:also(lower(lowering), false)
  return true
end

--- Lowers `items[key] or 0`, in one read.
---@param lowering perfbpf.compiler.Lowering
---@param items table<integer, integer>
---@param key perfbpf.compiler.Operand whose range is small
---@return perfbpf.compiler.Operand
function fired.look_up(lowering, items, key)
  if type(key) == "number" then
    return items[key] or 0
  end
  local list = {}
  for other = key.min, math.max(key.max, key.min + SHORTEST_PACKED - 1) do
    list[other] = items[other] or 0
  end
  return require("perfbpf.compiler.constants").index(lowering, list, key)
end

--- What `k.probe()` gives: the name without modifiers, whatever label the script has given it.
---@param spec perfbpf.event.Spec
---@return string
function fired.name_of(spec)
  return spec.tracepoint or spec.probe_name or spec.name
end

---@type perfbpf.compiler.SiteKey
local function own_event(spec)
  return ("%p"):format(spec)
end

--- The lowest and the highest index.
---@param sites perfbpf.bpf.Peer[]
---@return integer, integer
function fired.range_of(sites)
  local lowest, highest = math.maxinteger, 0
  for _, site in ipairs(sites) do
    lowest, highest = math.min(lowest, site.index), math.max(highest, site.index)
  end
  return lowest, highest
end

---@param peers perfbpf.bpf.Peer[]
---@param has_cookies boolean?
---@return fun(lowering: perfbpf.compiler.Lowering): perfbpf.compiler.Operand
local function index_from_link(peers, has_cookies)
  return function(lowering)
    local graph, lowest, highest = lowering.graph, fired.range_of(peers)
    if lowest == highest or not has_cookies then
      lowering:depends_on(own_event)
      return peers[1].index
    end
    return graph:once("cookie", function()
      local cookie = graph:integer { op = "call", helper = "get_attach_cookie", lowering.ctx }
      lowering:check(integers.alu(graph, "sub", cookie, lowest), "ult", highest - lowest + 1, UNKNOWN_EVENT)
      return integers.bounded(graph, cookie, lowest, highest)
    end)
  end
end

--- Gives a context its `event_index` and `probe`.
---@param context perfbpf.compiler.Context
---@param peers perfbpf.bpf.Peer[] all that the program may come to serve; it is compiled for the first
---@param has_cookies boolean?
function fired.describe(context, peers, has_cookies)
  local names
  context.event_index = context.event_index or index_from_link(peers, has_cookies)
  function context.probe(lowering)
    local index = context.event_index(lowering)
    if type(index) == "number" then
      return fired.name_of(peers[1].spec)
    elseif not names then
      local lowest, highest = fired.range_of(peers)
      names = {}
      for other = lowest, highest do
        names[other] = "" -- a list with no holes needs no test for them
      end
      for _, site in ipairs(peers) do
        names[site.index] = fired.name_of(site.spec)
      end
    end
    return require("perfbpf.compiler.constants").index(lowering, names, index)
  end
end

return fired
