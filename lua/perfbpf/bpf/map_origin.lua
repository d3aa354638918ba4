-- Where pb.map gets its kernel map: a new one, a pinned one or one named by id.
local KINDS = require "perfbpf.bpf.map_kinds"
local btf_writer = require "perfbpf.types.btf_writer"
local check = require "perfbpf.util.check"
local core = require "perfbpf.native"
local cpus = require "perfbpf.system.cpus"
local errno = require "perfbpf.util.errno"
local refusal = require "perfbpf.bpf.refusal"
local ring_size = require "perfbpf.records.ring_size"
local types = require "perfbpf.types"

local map_origin = {}

--- What `pb.map` takes: `type` for a new map, or else `pinned` or `id`.
---@class perfbpf.MapOptions
---@field type? string Such as "hash", "percpu_array", "stack_trace" or "ringbuf".
---@field key? perfbpf.TypeSpec A type name or a field list.
---@field value? perfbpf.TypeSpec A type name or a field list.
---@field data? perfbpf.TypeSpec The records of a ringbuf or a perf_event_array.
---@field max_entries? integer Arrays need it; the default for the others is 16,384.
---@field size? integer A ringbuf's bytes, rounded up to a power of two (default 4 MiB).
---@field depth? integer The frames that a stack_trace keeps (default 127).
---@field inner? perfbpf.Map For a map of maps: a map like those that its slots will hold.
---@field name? string Shown by bpftool and in messages.
---@field flags? integer The kernel's `BPF_F_*` bits.
---@field pinned? string Opens the map pinned at this path.
---@field id? integer Opens the map with this id.

---@class perfbpf.bpf.MapParts
---@field fd perfbpf.core.Fd
---@field name? string
---@field key_type? perfbpf.Type
---@field value_type? perfbpf.Type
---@field data_type? perfbpf.Type
---@field btf? perfbpf.types.Btf its object's
---@field kernel_btf? perfbpf.types.Btf what the kernel keeps with it
---@field foreign? boolean others may have filled it
---@field untyped? boolean the kernel has no BTF for it

local U32_MAX = 0xffffffff
local DEFAULT_DEPTH, DEFAULT_RING_SIZE = 127, 4 << 20

--- The rule for a type of map. It gives the type's plain name.
---@type perfbpf.Rule
function map_origin.check_type(value, what)
  local name = check.type(value, what, "string"):lower():gsub("^bpf_map_type_", "")
  check.choice(name, "map type", KINDS)
  return name
end

---@param map_type string
---@param what string
function map_origin.check_takes_inner(map_type, what)
  if not KINDS[map_type] or KINDS[map_type].holds ~= "map" then
    check.raise("%s: inner is for a map of maps, and this one has type %s", what, map_type)
  end
end

local RULES = {
  type = map_origin.check_type, key = types.parse, value = types.parse, data = types.parse,
  inner = function(value, what) return require("perfbpf.bpf.map").check(value, what) end,
  max_entries = check.range(1, U32_MAX), size = check.range(1, 1 << 31),
  depth = check.range(1, 1 << 16), name = check.text, flags = check.range(0, U32_MAX),
  pinned = check.text, id = check.range(0, U32_MAX),
}

--- A name as the kernel takes it.
---@param name string
---@return string
function map_origin.kernel_name(name)
  return (name:sub(1, 15):gsub("[^A-Za-z0-9_]", "_"):gsub("^%d", "_"))
end

---@param options table
---@param subject string
---@param ... string
local function forbid(options, subject, ...)
  for _, name in ipairs { ... } do
    if options[name] ~= nil then
      check.raise("pb.map: %s takes no '%s'", subject, name)
    end
  end
end

---@param options table
---@param part "key"|"value"
---@param fixed string|false|nil
---@return perfbpf.Type?
local function type_of(options, part, fixed)
  local subject, given = "a map of type " .. options.type, options[part]
  if fixed == false then
    return forbid(options, subject, part)
  elseif not fixed then
    return given or check.raise('pb.map: %s needs a %s, such as %s = "u64"', subject, part, part)
  end
  local required = types.parse(fixed, part)
  if given and given.size ~= required.size then
    check.raise("pb.map: the %s of %s must be %s", part, subject, fixed)
  end
  return given or required
end

---@param map_type string
---@return integer? max_entries nil if the script must say
function map_origin.default_entries(map_type)
  if map_type == "perf_event_array" then
    local possible = cpus.possible()
    return possible[#possible] + 1
  end
  return map_type == "ringbuf" and DEFAULT_RING_SIZE or KINDS[map_type].entries
end

---@param options table
---@return integer
local function entries_of(options)
  local count = options.size or options.max_entries or map_origin.default_entries(options.type)
    or check.raise("pb.map: a map of type %s needs max_entries", options.type)
  return options.type == "ringbuf" and ring_size.of_ring_buffer(count) or count
end

---@param options table
---@return integer? fd of the model for the maps that it will hold
local function inner_of(options)
  if options.inner then
    map_origin.check_takes_inner(options.type, "pb.map")
    return options.inner:fileno()
  elseif KINDS[options.type].holds == "map" then
    check.raise("pb.map: a map of type %s needs inner, a map like those that it will hold", options.type)
  end
  return nil
end

--- Tries to give the kernel the map's types too, which some kernels and some names do not allow.
---@param request table
---@param parts table
---@return perfbpf.core.Fd?
local function create_typed(request, parts)
  local writer = btf_writer.new()
  local typed = setmetatable({
    btf_key_type_id = writer:type(parts.key_type),
    btf_value_type_id = writer:type(parts.value_type),
  }, { __index = request })
  local btf <close> = core.bpf_load_btf(writer:bytes())
  typed.btf_fd = btf and btf:fileno()
  return btf and (core.bpf_create_map(typed))
end

local CREATE_REMEDIES = {
  [errno.E2BIG] = "the key, the value or max_entries is too large for this type of map",
  [errno.EINVAL] = "the sizes or flags do not suit this type of map (an lpm_trie's key starts "
    .. "with a u32 prefix length; a ringbuf needs Linux 5.8)",
}

---@param options table
---@return perfbpf.bpf.MapParts?, string?, integer?
local function create(options)
  local kind, subject = KINDS[options.type], options.type .. " map"
  local takes = {
    data = kind.is_ring == true, size = options.type == "ringbuf", depth = options.type == "stack_trace",
  }
  for name, is_taken in pairs(takes) do
    if not is_taken then
      forbid(options, "a map of type " .. options.type, name)
    end
  end
  if options.type == "stack_trace" then
    local frames = ("u64[%d]"):format(options.depth or DEFAULT_DEPTH)
    options.value = options.value or types.parse(frames, "value")
  end
  local parts = {
    name = options.name, data_type = options.data,
    key_type = type_of(options, "key", kind.key),
    value_type = type_of(options, "value", kind.value),
  }
  local request = {
    type = kind.number, name = map_origin.kernel_name(options.name or "perfbpf"),
    key_size = parts.key_type and parts.key_type.size,
    value_size = parts.value_type and parts.value_type.size,
    max_entries = entries_of(options), flags = (options.flags or 0) | (kind.flags or 0),
    inner_fd = inner_of(options),
  }
  local takes_btf = kind.batched or options.type == "lpm_trie"
  parts.fd = takes_btf and create_typed(request, parts) or nil
  if not parts.fd then
    local fd, _, code = core.bpf_create_map(request)
    if not fd then
      return refusal.of(("cannot create the %s of %d entries"):format(subject, request.max_entries),
        code, CREATE_REMEDIES)
    end
    parts.fd, parts.untyped = fd, not kind.opaque and options.type ~= "stack_trace"
  end
  return parts
end

local OPEN_REMEDIES = {
  [errno.ENOENT] = "`bpftool map` lists the maps that exist",
  [errno.EACCES] = "it must be a pin in a mounted bpf file system that this user may read",
  [errno.EPERM] = "opening another's map needs root (CAP_SYS_ADMIN), or a readable pin in a "
    .. "bpf file system",
}

---@param options table
---@return perfbpf.bpf.MapParts?, string?, integer?
local function open_existing(options)
  forbid(options, "an existing map", "type", "max_entries", "size", "depth", "flags", "inner")
  local fd, _, code
  if options.pinned then
    forbid(options, "a pinned map", "id")
    fd, _, code = core.bpf_open_pinned(options.pinned)
  else
    fd, _, code = core.bpf_map_by_id(options.id)
  end
  local subject = "cannot open the map " .. (options.pinned or ("with id " .. options.id))
  if not fd then
    return refusal.of(subject, code, OPEN_REMEDIES)
  end
  local pinned_kind = core.read_link("/proc/self/fd/" .. fd:fileno()) or "bpf-map"
  if not pinned_kind:find("bpf-map", 1, true) then
    fd:close()
    return nil, subject .. ": that pin is a program or a link, not a map", errno.EINVAL
  end
  return {
    fd = fd, foreign = true, name = options.name,
    key_type = options.key, value_type = options.value, data_type = options.data,
  }
end

---@param given perfbpf.MapOptions
---@return perfbpf.bpf.MapParts?, string?, integer?
function map_origin.open(given)
  local options = check.options(check.type(given, "pb.map: options", "table"), "pb.map", RULES)
  if options.pinned or options.id then
    return open_existing(options)
  elseif not options.type then
    check.raise('pb.map needs a type, such as type = "hash", or else pinned = path or id = n')
  end
  return create(options)
end

return map_origin
