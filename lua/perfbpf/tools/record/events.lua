-- Opens the events of a recording, and lists them as its file does.
local PROBE_KINDS = require "perfbpf.event.probe_kinds"
local Set = require "perfbpf.perf.set"
local abi = require "perfbpf.event.abi"
local errno = require "perfbpf.util.errno"
local event = require "perfbpf.event"
local rate = require "perfbpf.event.rate"
local sampled_pair = require "perfbpf.perf.sampled_pair"
local sampler = require "perfbpf.tools.sampler"
local traits = require "perfbpf.event.traits"

local events = {}

local SAMPLE = abi.SAMPLE

---@class perfbpf.record.Request: perfbpf.tools.SourceRequest
---@field options perfbpf.RecordOptions
---@field unwinding perfbpf.tools.Unwinding

---@class perfbpf.record.Sampling
---@field specs perfbpf.event.Spec[] as the script named them
---@field events perfbpf.Set|perfbpf.perf.SampledPair all that is read
---@field sets perfbpf.Set[] the one that has the samples of the first event is the first
---@field links perfbpf.Link[] that have probes' samples taken
---@field probe_of table<perfbpf.event.Spec, perfbpf.event.Spec> by the event that takes its samples

---@param spec perfbpf.event.Spec
---@param attr perfbpf.Attr
---@param request perfbpf.record.Request
local function configure(spec, attr, request)
  rate.set(spec, attr, request.options)
  local has_stacks = request.options.stacks or request.options.unwind or request.unwinding.stack_size
  attr.sample_type = attr.sample_type | SAMPLE.ip | (rate.can_show_period(attr) and SAMPLE.period or 0)
    | (attr.type == abi.TYPE.tracepoint and SAMPLE.raw or 0) | (has_stacks and SAMPLE.callchain or 0)
  -- perf would show the frames that it unwinds after those of the chain.
  attr.exclude_callchain_user = attr.exclude_callchain_user or request.unwinding.stack_size ~= nil
end

--- In a group whose leader reads the others' counts (`:S`), only the leader takes samples.
---@param specs perfbpf.event.Spec[]
---@return perfbpf.event.Spec[]
local function sampled_among(specs)
  local sampled, leaders = {}, {}
  for _, spec in ipairs(specs) do
    local leader = leaders[spec.group]
    if not (leader and traits.samples(leader.attr, "read")) then
      sampled[#sampled + 1] = spec
    end
    if spec.group then
      leaders[spec.group] = leader or spec
    end
  end
  return sampled
end

--- The probes that need BPF to follow later threads and children, and all the other events.
---@param specs perfbpf.event.Spec[]
---@param request perfbpf.record.Request
---@return perfbpf.event.Spec[] probes
---@return perfbpf.event.Spec[] others
local function split(specs, request)
  local probes, others = {}, {}
  for _, spec in ipairs(specs) do
    table.insert(sampler.must_follow(spec, request) and probes or others, spec)
  end
  return probes, others
end

---@param specs perfbpf.event.Spec[]
---@param sampled perfbpf.event.Spec[]
---@param request perfbpf.record.Request
---@param inherit boolean?
---@return perfbpf.record.Sampling?, string?, integer?
local function open_plainly(specs, sampled, request, inherit)
  local all = { table.unpack(specs) }
  -- A probe is not inherited, and each of its sites would report every mapping.
  if PROBE_KINDS[specs[1].kind] then
    all[#all + 1] = sampled_pair.take_side_band { specs[1] }
  end
  local set, message, code = sampler.open(sampled, request, request.unwinding, function(options)
    options.inherit = inherit
    return request.guard:hold(Set.open(all, request.target, options))
  end)
  return set and { specs = specs, events = set, sets = { set }, links = {}, probe_of = {} }, message, code
end

---@param specs perfbpf.event.Spec[]
---@param probes perfbpf.event.Spec[] those of them that are followed
---@param others perfbpf.event.Spec[] the rest
---@param request perfbpf.record.Request
---@return perfbpf.record.Sampling?, string?, integer?
local function open_followed(specs, probes, others, request)
  local probe_sampler = require "perfbpf.bpf.probe_sampler"
  local outputs, probe_of = {}, {}
  for index, probe in ipairs(probes) do
    local why_not = sampler.why_not_followed(probe)
    if why_not then
      return nil, why_not
    end
    outputs[index] = probe_sampler.output_of(probe)
    probe_of[outputs[index]] = probe
  end
  local sampled = table.move(outputs, 1, #outputs, 1, {})
  table.move(sampled_among(others), 1, #others, #sampled + 1, sampled)
  local opened, message, code = sampler.open(sampled, request, request.unwinding,
    probe_sampler.opener(probes, outputs, request.target, others))
  if not opened then
    return nil, message, code
  end
  local pair = request.guard:hold(opened.pair)
  for _, link in ipairs(opened.links) do
    request.guard:hold(link)
  end
  return {
    specs = specs, events = pair, sets = { pair.samples, pair.side_band }, links = opened.links,
    probe_of = probe_of,
  }
end

--- Opens the events, disabled unless they wait for a child's exec.
---@param given perfbpf.Events
---@param request perfbpf.record.Request
---@return perfbpf.record.Sampling?, string?, integer?
function events.open(given, request)
  local specs, message, code = event.parse(given, { target = request.target })
  if not specs then
    return nil, message, code
  end
  local sampled, has_addresses = sampled_among(specs), false
  for _, spec in ipairs(specs) do
    if spec.kind == "tool" then
      return nil, sampler.why_not_sampled(spec), errno.EINVAL
    end
    -- The kernel wants this of an inherited event with `:S`, even of one that takes no samples.
    for _, variant in ipairs(spec.variants) do
      variant.attr.sample_type = variant.attr.sample_type | SAMPLE.tid
    end
  end
  for _, spec in ipairs(sampled) do
    for _, variant in ipairs(spec.variants) do
      configure(spec, variant.attr, request)
      has_addresses = has_addresses or traits.samples(variant.attr, "addr")
    end
  end
  for _, variant in ipairs(specs[1].variants) do
    sampler.ask_for_side_band(variant.attr)
    -- perf 6.12 and earlier find a file's unwind tables only through its mappings of data.
    variant.attr.mmap_data = variant.attr.mmap_data or has_addresses or request.unwinding.stack_size ~= nil
  end
  local probes, others = split(specs, request)
  if not probes[1] then
    return open_plainly(specs, sampled, request, request.options.inherit)
  end
  local followed, cause = open_followed(specs, probes, others, request)
  if followed then
    return followed
  end
  return sampler.open_without_following("a recording with a probe", cause, request,
    function(inherit) return open_plainly(specs, sampled, request, inherit) end)
end

--- An event's attr as the file is to have it.
---@param descriptor perfbpf.perf.Descriptor
---@param probe perfbpf.event.Spec? whose samples it takes
---@param leader perfbpf.Attr? the last that takes samples
---@return perfbpf.Attr
local function attr_for_file(descriptor, probe, leader)
  local attr = descriptor.attr:clone()
  if probe then
    attr.type, attr.config = probe.attr.type, probe.attr.config
  elseif PROBE_KINDS[descriptor.spec.kind] then
    attr.config1 = 0 -- a pointer into this process
  elseif traits.is_dummy(attr) then
    attr.sample_type = attr.sample_type | SAMPLE.ip -- it has no samples, but perf 5.10 wants to print this
  end
  -- perf wants the same layout of all, even of those that only count.
  if leader and not traits.writes_records(attr) then
    attr.sample_type, attr.read_format, attr.sample_id_all = leader.sample_type, leader.read_format, true
  end
  return attr
end

--- One event for each variant of what the script named, in its order, and then any that was added.
---@param sampling perfbpf.record.Sampling
---@return perfbpf.recording.Event[] events each also has its `descriptors`
function events.list(sampling)
  local by_spec, added = {}, {}
  for _, spec in ipairs(sampling.specs) do
    by_spec[spec] = {}
  end
  for _, set in ipairs(sampling.sets) do
    for _, descriptor in ipairs(set.descriptors) do
      table.insert(by_spec[sampling.probe_of[descriptor.spec] or descriptor.spec] or added, descriptor)
    end
  end
  local list, by_variant, leader = {}, {}, nil
  local function add_all(descriptors, name)
    for _, descriptor in ipairs(descriptors) do
      local listed = by_variant[descriptor.variant]
      if not listed then
        local attr = attr_for_file(descriptor, sampling.probe_of[descriptor.spec], leader)
        listed = { name = name, attr = attr, ids = {}, descriptors = {} }
        list[#list + 1], by_variant[descriptor.variant] = listed, listed
        leader = traits.writes_records(attr) and attr or leader
      end
      table.insert(listed.ids, (assert(descriptor.event:id())))
      table.insert(listed.descriptors, descriptor)
    end
  end
  for _, spec in ipairs(sampling.specs) do
    add_all(by_spec[spec], spec.name)
  end
  add_all(added, "dummy:u")
  return list
end

return events
