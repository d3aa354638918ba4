-- The stacks that the script remembers, by hash, in two generations. When the newer is full, the older
-- is dropped.
local stack_cache = {}

--- At least so many stacks are kept: those that came or were asked for last.
stack_cache.capacity = 1 << 17

---@type table<integer, perfbpf.bpf.StoredStack>, table<integer, perfbpf.bpf.StoredStack>, integer
local newer, older, newer_count = {}, {}, 0

---@param hash integer
---@return perfbpf.bpf.StoredStack?
function stack_cache.get(hash)
  return newer[hash] or older[hash]
end

--- Makes a stack one of the newest, and drops none. One that is known under the hash stays as it is.
---@param hash integer
---@param stack perfbpf.bpf.StoredStack
function stack_cache.put(hash, stack)
  if not newer[hash] then
    newer[hash], newer_count = older[hash] or stack, newer_count + 1
  end
end

---@return boolean
function stack_cache.is_full()
  return newer_count >= stack_cache.capacity
end

--- Drops the older generation.
---@param spared table<integer, any> the hashes of those that must stay
function stack_cache.age(spared)
  for hash in pairs(spared) do
    newer[hash] = newer[hash] or older[hash]
  end
  newer, older, newer_count = {}, newer, 0
end

return stack_cache
