-- Samples a probe across threads and children. An inherited probe event would make the target's fork
-- fail, so a filtered program has a bpf-output event on its CPU take the sample instead.
--
-- A probe event on each CPU would not be exact: the kernel tries those one after another, and a thread
-- that moves meanwhile is sampled twice, or not at all.
local Map = require "perfbpf.bpf.map"
local abi = require "perfbpf.event.abi"
local handle = require "perfbpf.util.handle"
local map_slots = require "perfbpf.bpf.map_slots"
local probe = require "perfbpf.bpf.probe"
local sampled_pair = require "perfbpf.perf.sampled_pair"
local specs = require "perfbpf.event.spec"
local targets = require "perfbpf.system.target"

local probe_sampler = {}

--- The event that takes the samples which a probe's attr asks for.
---@param spec perfbpf.event.Spec a probe, with a fixed period
---@return perfbpf.event.Spec
function probe_sampler.output_of(spec)
  local attr = spec.attr:clone()
  attr.type, attr.config, attr.config1, attr.config2 = abi.TYPE.software, abi.SOFTWARE.bpf_output, 0, 0
  attr.sample_type = attr.sample_type & ~abi.SAMPLE.period -- which the kernel would leave at 0
  local output = specs.new("software", { { attr = attr } })
  output.name = spec.name
  return output
end

---@param maps { outputs: table, skipped: table } as the kernel side sees them
---@param period integer
---@return function
local function kernel_side(maps, period)
  local outputs, skipped = maps.outputs, maps.skipped
  return function()
    if period > 1 then
      local hits = (skipped:get(0) + 1) % period
      skipped:set(0, hits)
      if hits ~= 0 then
        return
      end
    end
    outputs:output { unused = 0 }
  end
end

---@param spec perfbpf.event.Spec
---@param output perfbpf.event.Spec that takes its samples
---@param target perfbpf.system.Target
---@param outputs perfbpf.Set which has that event, and gets the notes
---@param strict boolean?
---@return perfbpf.Link?, string?, integer?
local function attach(spec, output, target, outputs, strict)
  local guard <close> = handle.guard()
  local maps, message, code = Map.open_all({
    outputs = { type = "perf_event_array", name = "pb_samples", data = { { "unused", "u32" } } },
    skipped = { type = "percpu_array", name = "pb_skipped", value = "u64", max_entries = 1 },
  }, guard)
  if not maps then
    return nil, message, code
  end
  for _, descriptor in ipairs(outputs.descriptors) do
    if descriptor.spec == output then
      local stored, reason, store_code = map_slots.put(maps.outputs, descriptor.cpu, descriptor.event)
      if not stored then
        return nil, reason, store_code
      end
    end
  end
  -- A sample that finds its ring full is counted there, so the program need not tell of it.
  local link, refusal, attach_code = probe.attach({ spec }, kernel_side(maps, spec.attr.sample_period),
    target, { strict = strict, quiet = true, notes = outputs.notes })
  if not link then
    return nil, refusal, attach_code
  end
  for _, map in ipairs(guard:release()) do
    link:own(map)
  end
  return link
end

--- The target's hits are sampled whenever the pair is enabled; a held child's, from its exec.
---@alias perfbpf.bpf.SampledProbe { pair: perfbpf.perf.SampledPair, links: perfbpf.Link[] }

--- Gives a function that opens it all, and may be tried with several sizes of ring.
---@param probes perfbpf.event.Spec[] each with a fixed period
---@param outputs perfbpf.event.Spec[] for each, from `output_of`
---@param target perfbpf.system.Target
---@param others perfbpf.event.Spec[] events that open on the target itself, and are read with them
---@return fun(options: perfbpf.perf.SetOptions): perfbpf.bpf.SampledProbe?, string?, integer?
function probe_sampler.opener(probes, outputs, target, others)
  local side_band = { specs = { table.unpack(others) }, target = target }
  table.insert(side_band.specs, sampled_pair.take_side_band(outputs))
  return function(options)
    local guard <close> = handle.guard()
    local samples = { specs = outputs, target = targets.of(nil, target.cpus), pages = options.pages }
    side_band.pages = others[1] and options.pages
    local pair, message, code = guard:hold(sampled_pair.open(options, samples, side_band))
    if not pair then
      return nil, message, code
    end
    local links = {}
    for index, spec in ipairs(probes) do
      links[index], message, code =
        guard:hold(attach(spec, outputs[index], target, pair.samples, options.strict))
      if not links[index] then
        return nil, message, code
      end
    end
    guard:release()
    return { pair = pair, links = links }
  end
end

return probe_sampler
