-- The fields of the tracepoints that one program may serve. Their formats are read only once it uses one.
local Context = require "perfbpf.event.context"
local tracepoint = require "perfbpf.event.tracepoint"

local tracepoint_fields = {}

---@type table<perfbpf.event.Spec, perfbpf.Type>
local payloads = setmetatable({}, { __mode = "k" })

--- Reads the formats of all the sites, or refuses the function. Of a site's spec, `tracepoint` is enough.
---@param lowering perfbpf.compiler.Lowering
---@param peers perfbpf.bpf.Peer[]
function tracepoint_fields.read(lowering, peers)
  local context <close> = Context.new()
  for _, site in ipairs(peers) do
    local spec = site.spec
    local payload, message = payloads[spec], nil ---@type perfbpf.Type?, string?
    if not payload and spec.tracepoint and not (spec.given and spec.given.config) then
      payload, message = tracepoint.payload_named(spec.tracepoint, context)
    elseif not payload then
      payload, message = tracepoint.payload(spec.attr.config, context)
    end
    payloads[spec] = payload or lowering:refuse("%s", message)
  end
end

---@param spec perfbpf.event.Spec whose format has been read
---@return perfbpf.Type
function tracepoint_fields.payload(spec)
  return payloads[spec]
end

---@param spec perfbpf.event.Spec whose format has been read
---@param name any
---@return perfbpf.Field? field
---@return integer? position
function tracepoint_fields.named(spec, name)
  for position, field in ipairs(payloads[spec].fields) do
    if field.name == name then
      return field, position
    end
  end
  return nil
end

--- A system call's tracepoint lists its arguments after its number.
---@param spec perfbpf.event.Spec whose format has been read
---@param number integer
---@return perfbpf.Field?
function tracepoint_fields.argument(spec, number)
  local _, position = tracepoint_fields.named(spec, "__syscall_nr")
  local field = position and payloads[spec].fields[position + number]
  if field and field.name ~= "ret" and not field.type.copy then
    return field
  end
  return nil
end

---@param described perfbpf.Type
---@return string
local function key_of_type(described)
  local element = described.element and key_of_type(described.element)
  local copied = described.copy and ("%d %s"):format(described.copy.argument.offset, described.copy.is_sized)
  return ("%s %d %s %s (%s) (%s)")
    :format(described.kind, described.size, described.signed, described.relative, element, copied)
end

--- Fields with the same key are read by the same instructions.
---@param field perfbpf.Field?
---@return string
function tracepoint_fields.key(field)
  return field and ("%d %s"):format(field.offset, key_of_type(field.type)) or ""
end

return tracepoint_fields
