-- Walks, drains and clears the entries of a map.
local check = require "perfbpf.util.check"
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local notes = require "perfbpf.util.notes"

local map_entries = {}

local UNSUPPORTED = { [errno.EOPNOTSUPP] = true, [errno.ENOTSUPP] = true, [errno.EINVAL] = true }

--- An iterator has no way to return a refusal.
---@param map perfbpf.Map
---@param code integer?
local function raise_if(map, code)
  if code then
    check.raise("cannot read the %s: %s", map:label(), core.strerror(code))
  end
end

--- All the keys at once: the kernel starts again from the top when its last key is deleted.
---@param map perfbpf.Map
---@return string[]
local function raw_keys(map)
  local keys, seen = {}, {}
  local key, _, code = map.native:next_key(nil)
  while key do
    if not seen[key] then
      seen[key] = true
      keys[#keys + 1] = key
    end
    key, _, code = map.native:next_key(key)
  end
  raise_if(map, code)
  return keys
end

---@param map perfbpf.Map
---@param deleting boolean
---@return function?
local function in_batches(map, deleting)
  if not map.kind.batched or map.max_entries == 1 then
    return nil
  end
  local iterator, _, code = map.native:entries(deleting)
  if not iterator then
    raise_if(map, not UNSUPPORTED[code] and code or nil)
    notes.add(map.notes, ("this kernel reads a map of type %s one entry at a time, which is slower; "
      .. "Linux 5.13 reads it in batches"):format(map.type))
  end
  return iterator
end

--- Entries that vanish during the walk are left out.
---@param map perfbpf.Map
---@param visited? fun(raw_key: string)
---@return function
local function key_by_key(map, visited)
  local keys, position = raw_keys(map), 0
  return function()
    while position < #keys do
      position = position + 1
      local value, _, code = map.native:lookup(keys[position])
      raise_if(map, code)
      if value ~= nil then
        if visited then
          visited(keys[position])
        end
        return map.key_layout:decode(keys[position]), map:present(value)
      end
    end
  end
end

---@param map perfbpf.Map
---@return function
function map_entries.walk(map)
  if map.kind.listed then
    check.raise("a %s can only be read by taking its values: use pop, peek or drain", map.type)
  end
  map.may_hide_keys = not map.only_lua_writes and map.key_type.kind ~= "int" and map.key_type.kind ~= "bytes"
  return in_batches(map, false) or key_by_key(map)
end

--- A program in C can leave bytes in a key that its type does not show. The key that a walk gives then finds
--- nothing. This looks for such keys at the first miss after a walk.
---@param map perfbpf.Map
function map_entries.explain_miss(map)
  map.may_hide_keys = false
  local layout = map.key_layout
  for _, key in ipairs(raw_keys(map)) do
    local is_encoded, again = pcall(layout.encode, layout, layout:decode(key))
    if not is_encoded or again ~= key then
      return notes.add(map.notes, ("some keys of the %s have bytes after a string's NUL or in padding, so "
        .. 'get and delete cannot find them; zero the key in the program, or use key = "byte[%d]"')
        :format(map:label(), #key))
    end
  end
end

---@param map perfbpf.Map
---@return function
local function pop_all(map)
  local position = 0
  return function()
    -- A busy producer must not keep this loop going for ever.
    if position < map.max_entries then
      local value, _, code = map.native:take("")
      raise_if(map, code)
      position = position + 1
      return value ~= nil and position or nil, value
    end
  end
end

--- An array's entries cannot be deleted, so they go back to zero.
---@param map perfbpf.Map
---@return fun(raw_key: string)
local function remover(map)
  local zeros = map.kind.dense and ("\0"):rep(map.value_bytes)
  return function(raw_key)
    local _, code
    if zeros then
      _, _, code = map.native:update(raw_key, zeros)
    else
      _, _, code = map.native:delete(raw_key)
    end
    raise_if(map, code ~= errno.ENOENT and code or nil)
  end
end

---@param outer perfbpf.Map
---@param map perfbpf.Map
---@return boolean
local function is_in_a_slot(outer, map)
  local id = map:info().id
  for _, held in map_entries.walk(outer) do
    if held == id then
      return true
    end
  end
  return false
end

--- Whether a program may be changing the map's entries in place.
---@param map perfbpf.Map
---@return boolean
local function is_raced(map)
  for link, updates_in_place in pairs(map.links) do
    if updates_in_place and link:may_run() then
      return true
    end
  end
  for outer in pairs(map.outers or {}) do
    if not outer.closed and is_raced(outer) and is_in_a_slot(outer, map) then
      return true
    end
  end
  return map.foreign == true
end

--- The kernel takes an entry out without waiting for the runs that have already found it.
---@param map perfbpf.Map
local function note_race(map)
  if not map.kind.listed and map.type ~= "stack_trace" and is_raced(map) then
    notes.add(map.notes, ("drain() can lose what a running program adds to an entry of the %s at that very "
      .. "moment; for exact totals, read it with pairs and subtract the last reading"):format(map:label()))
  end
end

---@param map perfbpf.Map
function map_entries.clear(map)
  local _, _, code = map.native:clear()
  if code then
    check.raise("cannot clear the %s: %s", map:label(), core.strerror(code))
  end
end

--- Takes every entry out of a map to which no program is writing.
---@param map perfbpf.Map
---@return function
function map_entries.take(map)
  local batched = in_batches(map, true)
  if batched then
    return batched
  end
  local keys, values = {}, {}
  for key, value in map.kind.listed and pop_all(map) or key_by_key(map, remover(map)) do
    keys[#keys + 1], values[#keys + 1] = key, value
  end
  local position = 0
  return function()
    position = position + 1
    return keys[position], values[position]
  end
end

---@param map perfbpf.Map
---@return function
function map_entries.drain(map)
  note_race(map)
  return map_entries.take(map)
end

--- Adds up a per-CPU value. Numbers add, member by member; of anything else the first that is set
--- stands.
---@param total any
---@param part any
---@return any
local function add(total, part)
  if type(total) == "number" then
    return total + part
  elseif type(total) ~= "table" then
    return total ~= "" and total or part
  end
  for name, member in pairs(part) do
    total[name] = add(total[name], member)
  end
  return total
end

---@param map perfbpf.Map
---@param value any
---@return any
function map_entries.total(map, value)
  if value == nil or not map.per_cpu then
    return value
  elseif map.value_type.kind == "bytes" then
    check.raise('the %s has no value type to add up: open it with value = "u64"', map:label())
  end
  local cpus = map.cpus
  local total = value[cpus[1]]
  for index = 2, #cpus do
    total = add(total, value[cpus[index]])
  end
  return total
end

return map_entries
