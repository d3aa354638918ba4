-- What a program and the script agree on about stacks. A stack's value is a hash of its frames. The frames
-- go to the script through a ring, when the hash is not among those that the kernel has seen lately.
local stack_record = {}

--- The values that stand for no record.
stack_record.LOST, stack_record.EMPTY = 0, 1

--- A record's `flags`. SYMBOL is a lone address, and SAMPLED a stack that an interrupt took.
stack_record.USER, stack_record.SYMBOL, stack_record.SAMPLED = 1, 2, 4

stack_record.MOST_FRAMES = 128

--- At a function's entry, `caller` is its return address, which frame pointers skip, and `next_caller` is
--- the first that they lead to. A record ends with its last frame.
stack_record.FIELDS = {
  { "hash", "u64" }, { "time", "u64" }, { "caller", "u64" }, { "next_caller", "u64" }, { "pid", "u32" },
  { "flags", "u16" }, { "size", "u16" }, { "frames", ("u64[%d]"):format(stack_record.MOST_FRAMES) },
}

--- The fields before the frames, for `string.unpack`.
stack_record.HEADER = "=i8i8i8i8I4I2I2"

--- The hashes that were seen lately lie in a set-associative cache, each with the time of its last hit. An
--- LRU map would do, but it takes locks, on which a sample's interrupt can deadlock with another program.
stack_record.SETS, stack_record.WAYS = 1 << 14, 4
stack_record.SET = { array = { { "hash", "u64" }, { "last_hit", "u64" } }, count = stack_record.WAYS }

return stack_record
