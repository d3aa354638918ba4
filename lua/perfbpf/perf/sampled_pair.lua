-- Two sets that are read as one: the events that take samples, and a dummy event with the side-band
-- records that give those their meaning. Each has its own target, and its own rings, so that a flood of
-- samples costs no other record.
local Set = require "perfbpf.perf.set"
local abi = require "perfbpf.event.abi"
local handle = require "perfbpf.util.handle"
local perf_reader = require "perfbpf.records.perf_reader"
local specs = require "perfbpf.event.spec"
local traits = require "perfbpf.event.traits"

local sampled_pair = {}

---@class perfbpf.perf.SampledPair: perfbpf.Handle
---@field samples perfbpf.Set
---@field side_band perfbpf.Set
---@field package owned table[] the sets among them
local Pair = {}
handle.define(Pair, "pair of sets")

--- Takes the side-band bits from some events, and gives a dummy event that has them.
---@param sampled perfbpf.event.Spec[]
---@return perfbpf.event.Spec
function sampled_pair.take_side_band(sampled)
  local attr = specs.attr(abi.TYPE.software, abi.SOFTWARE.dummy)
  attr.sample_type, attr.exclude_kernel, attr.exclude_hv = abi.SAMPLE.tid, true, true
  for _, spec in ipairs(sampled) do
    for _, variant in ipairs(spec.variants) do
      for _, bit in ipairs(traits.SIDE_BAND) do
        attr[bit], variant.attr[bit] = attr[bit] or variant.attr[bit], false
      end
    end
  end
  attr.comm_exec = attr.comm
  local dummy = specs.new("software", { { attr = attr } })
  dummy.name = sampled[1].name
  return dummy
end

--- The samples start first and stop last, so that no side-band record lacks the sample that goes with it.
---@return true?, string?, integer?
function Pair:enable()
  local done, message, code = self.samples:enable()
  if not done then
    return nil, message, code
  end
  return self.side_band:enable()
end

---@return true?, string?, integer?
function Pair:disable()
  local done, message, code = self.side_band:disable()
  if not done then
    return nil, message, code
  end
  return self.samples:disable()
end

--- One reader for the rings of both. It closes with the pair.
---@param options perfbpf.ReaderOptions
---@return perfbpf.Reader?, string?, integer?
function Pair:reader(options)
  local rings = { name = self.samples.names[1], list = {}, overwrite = false }
  for _, set in ipairs { self.samples, self.side_band } do
    table.move(set.rings.list, 1, #set.rings.list, #rings.list + 1, rings.list)
  end
  local reader, message, code =
    perf_reader.open { rings = rings, options = options, notes = {}, target = self.side_band.target }
  self.owned[#self.owned + 1] = reader
  return reader, message, code
end

---@package
function Pair:release()
  handle.close_all(self.owned)
end

---@package
---@return string
function Pair:describe()
  return ("%s\n%s"):format(self.samples, self.side_band)
end

---@alias perfbpf.perf.Half { specs: perfbpf.event.Spec[], target: perfbpf.system.Target, pages: integer? }

---@param options perfbpf.perf.SetOptions for both
---@param samples perfbpf.perf.Half
---@param side_band perfbpf.perf.Half
---@return perfbpf.perf.SampledPair?, string?, integer?
function sampled_pair.open(options, samples, side_band)
  local guard <close> = handle.guard()
  local sets, shared_notes = {}, {}
  -- The smaller rings go first, as the others can shrink to fit in what locked memory is left.
  for _, half in ipairs { side_band, samples } do
    local set, message, code = guard:hold(Set.open(half.specs, half.target, {
      strict = options.strict, inherit = options.inherit, enabled = options.enabled, pages = half.pages,
      notes = shared_notes,
    }))
    if not set then
      return nil, message, code
    end
    sets[half] = set
  end
  return setmetatable({
    samples = sets[samples], side_band = sets[side_band], owned = guard:release(),
  }, Pair)
end

return sampled_pair
