-- Stacks, and addresses in a process, as values. stack_record.lua says how they reach the script.
local boxed = require "perfbpf.compiler.boxed"
local calls = require "perfbpf.compiler.front.calls"
local codes = require "perfbpf.compiler.codes"
local ctx = require "perfbpf.compiler.builtins.ctx"
local errno = require "perfbpf.util.errno"
local integers = require "perfbpf.compiler.integers"
local k = require "perfbpf.compiler.k"
local maps = require "perfbpf.compiler.maps"
local memory = require "perfbpf.compiler.memory"
local stack_record = require "perfbpf.compiler.stack_record"
local types = require "perfbpf.types"

local stacks = {}

local WORD = 8
local LOST, EMPTY = stack_record.LOST, stack_record.EMPTY
local RECORD = types.parse(stack_record.FIELDS, "a stack's record")
local HEADER_SIZE, FRAMES_SIZE = stack_record.HEADER:packsize(), stack_record.MOST_FRAMES * WORD
local USER_STACK, NO_WAKEUP = 1 << 8, 1
local USER_32_BIT_SEGMENT = 0x23
local GOLDEN_RATIO = 0x9e3779b97f4a7c15

local STACK = codes.class("stack", "stack", 1, "a kernel stack")
local USER = codes.class("stack", "user_stack", 1, "a user stack")
local USER_SYMBOL = codes.class("name", "user_symbol", 2, 'a name of kind "user_symbol"')

-- These functions run in the kernel.

---@param hash integer
---@param word integer
---@return integer
local function mix(hash, word)
  hash = (hash ~ word) * GOLDEN_RATIO
  return hash ~ hash >> 32
end

--- The frames are followed by zeros.
---@param record table
---@param hash integer
---@return integer
local function mix_frames(record, hash)
  local frames, size = record.frames, record.size
  for depth = 1, stack_record.MOST_FRAMES, 2 do -- two at a time, as the verifier walks every round
    if depth * WORD > size then
      break
    end
    hash = mix(mix(hash, frames[depth]), frames[depth + 1])
  end
  return hash
end

--- Sends a record to the script, unless that was done lately. If the ring is full, the next hit tries again.
---@param record table
---@param hash integer
---@param seen table the map of sets
---@param send fun(): integer
local function remember(record, hash, seen, send)
  local set, now = seen:get(hash & stack_record.SETS - 1), k.time()
  local oldest, oldest_hit = 0, now
  for way = 0, stack_record.WAYS - 1 do
    local entry = set[way + 1]
    if entry.hash == hash then
      entry.last_hit = now
      return
    end
    local is_older = entry.last_hit - oldest_hit >> 63 -- a branch would give the verifier more paths
    oldest = oldest + is_older * (way - oldest)
    oldest_hit = oldest_hit + is_older * (entry.last_hit - oldest_hit)
  end
  record.hash, record.time = hash, now
  if send() == 0 then
    local entry = set[(oldest & stack_record.WAYS - 1) + 1]
    entry.hash, entry.last_hit = hash, now
  end
end

--- Tells apart the programs that run under one pid, whose addresses may be the very same.
---@return integer
local function program_of_task()
  local current = k.current()
  return mix(mix(0, current.group_leader.start_time), current.self_exec_id)
end

---@param how { seed: integer, flags: integer, tells_programs: boolean, is_entry: boolean }
---@param record table
---@param seen table
---@param send fun(): integer
---@return integer hash
local function keep(how, record, seen, send)
  local hash = mix(how.seed, how.flags)
  record.flags, record.pid = how.flags, 0
  if how.flags & stack_record.USER ~= 0 then
    record.pid = k.pid()
    hash = mix(mix(hash, k.pid()), how.tells_programs and program_of_task() or 0)
  end
  if how.is_entry then
    hash = mix(hash, record.caller)
  end
  hash = how.flags & stack_record.SYMBOL ~= 0 and mix(hash, record.frames[1]) or mix_frames(record, hash)
  hash = hash | 1 << 62 -- so that it is neither LOST nor EMPTY
  remember(record, hash, seen, send)
  return hash
end

-- The rest runs while compiling.

---@param record perfbpf.compiler.Place
---@param name string
---@return perfbpf.compiler.Place
local function field_of(record, name)
  for _, field in ipairs(RECORD.fields) do
    if field.name == name then
      return memory.at(record, field.offset)
    end
  end
  error("a stack's record has no field " .. name)
end

--- Lowers the hashing and sending of a record that has its size, its callers and its frames.
---@param lowering perfbpf.compiler.Lowering
---@param record perfbpf.compiler.Place
---@param flags integer
---@param is_entry? boolean
---@return perfbpf.compiler.Operand hash
local function lower_keeping(lowering, record, flags, is_entry)
  local graph, store = lowering.graph, lowering.options.services.stack_store().describe(flags)
  local function send()
    local size = HEADER_SIZE + WORD ---@type perfbpf.compiler.Operand
    if flags & stack_record.SYMBOL == 0 then
      local loaded = memory.load(graph, field_of(record, "size"), 2)
      local too_large = graph:assume(loaded, "ult", FRAMES_SIZE + 1)
      loaded.tracked = true
      size = integers.alu(graph, "add", loaded, HEADER_SIZE)
      size.tracked = true
      lowering:fail_at(too_large, "the kernel gave a stack of an impossible size")
    end
    return graph:call("ringbuf_output", maps.pointer(lowering, store.ring), graph:address(record), size,
      NO_WAKEUP)
  end
  local how = { seed = store.seed, flags = flags, tells_programs = store.tells_programs, is_entry = is_entry }
  local view = { kind = "memory", type = RECORD, base = record.base, offset = 0 }
  local blocks, hashes = {}, {}
  for index, outcome in ipairs(calls.outcomes(lowering, lowering:import(keep), {
    lowering:import(how), view, { kind = "map", map = store.seen }, { kind = "builtin", lower = send },
  })) do
    blocks[index], hashes[index] = outcome.path.block, outcome[1]
  end
  return graph:join(blocks, hashes)
end

---@type perfbpf.compiler.SiteKey
local function is_inside_function(_, variant)
  local site = variant.site or {}
  return tostring(site.is_inner or site.symbol ~= nil and site.offset ~= 0)
end

--- Whether the program runs before the probed function has made its frame.
---@param lowering perfbpf.compiler.Lowering
---@param kind "kprobe"|"uprobe"
---@return boolean
local function is_at_entry(lowering, kind)
  local options = lowering.options
  if options.kind ~= kind or not options.variant then
    return false
  end
  lowering:depends_on(is_inside_function)
  return is_inside_function({}, options.variant) == "false"
end

---@param lowering perfbpf.compiler.Lowering
---@param record perfbpf.compiler.Place
---@param helper "probe_read_kernel"|"probe_read_user" which gives 0 if it fails
local function store_callers(lowering, record, helper)
  local graph, link = lowering.graph, ctx.architecture(lowering).link
  if link then
    memory.store(graph, field_of(record, "caller"), WORD, ctx.saved(lowering, link))
    return
  end
  local has_other_words = graph:assume(integers.extend(graph, ctx.saved(lowering, "cs"), 16), "~=",
    USER_32_BIT_SEGMENT)
  graph:call(helper, graph:address(field_of(record, "caller")), WORD, ctx.saved(lowering, "sp"))
  graph:call(helper, graph:address(field_of(record, "next_caller")), WORD,
    integers.alu(graph, "add", ctx.saved(lowering, "rbp"), WORD))
  graph:join { graph.block, has_other_words }
end

--- On a return instruction the stack is to be as it will be a moment later, like the registers.
---@param lowering perfbpf.compiler.Lowering
---@param record perfbpf.compiler.Place
local function leave_function(lowering, record)
  local graph, link = lowering.graph, ctx.architecture(lowering).link
  if link then
    memory.store(graph, field_of(record, "frames"), WORD, ctx.saved(lowering, link))
  else
    graph:call("probe_read_user", graph:address(field_of(record, "frames")), WORD, ctx.saved(lowering, "sp"))
  end
end

---@param lowering perfbpf.compiler.Lowering
---@param size integer
---@return perfbpf.compiler.Place
local function new_record(lowering, size)
  local record = lowering.graph:buffer(size)
  memory.zero(lowering.graph, record, HEADER_SIZE)
  return record
end

---@param lowering perfbpf.compiler.Lowering
---@param is_user boolean
---@return perfbpf.compiler.Operand hash
local function take(lowering, is_user)
  local graph, record = lowering.graph, new_record(lowering, RECORD.size)
  local size = integers.extend(graph, graph:call("get_stack", lowering.ctx,
    graph:address(field_of(record, "frames")), FRAMES_SIZE, is_user and USER_STACK or 0), 32, true)
  -- There is no user stack in a kernel thread, and no kernel stack in user code.
  local absent, empty = graph:assume(size, "~=", -errno.EFAULT), graph:assume(size, "~=", 0)
  local failed = graph:assume(0, "<", size)
  memory.store(graph, field_of(record, "size"), 2, size)
  local is_entry = is_at_entry(lowering, is_user and "uprobe" or "kprobe")
  if is_entry then
    store_callers(lowering, record, is_user and "probe_read_user" or "probe_read_kernel")
  elseif is_user and lowering.options.kind == "uretprobe" and lowering.context.adjusted then
    leave_function(lowering, record)
  end
  local kernel_flags = lowering.context.can_pass_samples and stack_record.SAMPLED or 0
  local hash = lower_keeping(lowering, record, is_user and stack_record.USER or kernel_flags, is_entry)
  return graph:join({ graph.block, absent, empty, failed }, { hash, EMPTY, EMPTY, LOST })
end

--- k.stack, with no map.
---@type perfbpf.compiler.Builtin
function stacks.stack(lowering)
  return boxed.new(STACK, lowering.graph:once("stack", function() return take(lowering, false) end))
end

--- k.user_stack, with no map.
---@type perfbpf.compiler.Builtin
function stacks.user_stack(lowering)
  return boxed.new(USER, lowering.graph:once("user stack", function() return take(lowering, true) end))
end

--- An address is named from what its process had mapped at the time, so it goes as a stack of one frame.
---@param lowering perfbpf.compiler.Lowering
---@param address perfbpf.compiler.Operand
---@return perfbpf.compiler.Boxed
function stacks.user_symbol(lowering, address)
  local graph, record = lowering.graph, new_record(lowering, HEADER_SIZE + WORD)
  memory.store(graph, field_of(record, "size"), 2, WORD)
  memory.store(graph, field_of(record, "frames"), WORD, address)
  local hash = lower_keeping(lowering, record, stack_record.USER | stack_record.SYMBOL)
  return boxed.new(USER_SYMBOL, hash, address)
end

return stacks
