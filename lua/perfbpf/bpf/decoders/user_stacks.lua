-- Turns the addresses of a user stack into spots, and finds why it may be less than whole.
local linux = require "perfbpf.system.linux"
local stack_record = require "perfbpf.compiler.stack_record"
local text = require "perfbpf.util.text"
local thread_starts = require "perfbpf.symbols.thread_starts"

local user_stacks = {}

---@type perfbpf.bpf.Spot, perfbpf.bpf.Spot
local UNKNOWN, TRUNCATED = { address = 0, frame = { name = "[unknown]", kind = "user" } },
  { address = 0, frame = { name = "[truncated]", kind = "user" } }

local PUSH_RBP, ENDBR64 = "\x55", "\xf3\x0f\x1e\xfa"

--- At a function's entry, x86-64 kernels from 6.12 on add the caller themselves, if the first instruction
--- is one that usually begins a function. In a recursion the frames alone cannot tell whether they have.
---@param record perfbpf.bpf.StackRecord
---@param follower perfbpf.bpf.Follower
---@param process perfbpf.symbols.Process
---@return boolean
local function has_caller(record, follower, process)
  if record[2] ~= record.caller or linux.architecture() ~= "x86_64" then
    return false
  elseif record.next_caller ~= record.caller then
    return true
  end
  local first = follower:bytes_at(process, record[1], #ENDBR64) or ""
  return (first == ENDBR64 or first:sub(1, #PUSH_RBP) == PUSH_RBP) and not linux.is_older_than("6.12")
end

--- Past a thread's first function there is nothing to miss.
---@param stack perfbpf.bpf.StoredStack
---@param record perfbpf.bpf.StackRecord
---@param remark fun(cause: string, place: string?)
local function review(stack, record, remark)
  for depth, spot in ipairs(stack) do
    local is_outermost = depth == #stack
    if spot.starts_thread or is_outermost and depth > 1 and thread_starts.may_be_in_libc(spot.frame) then
      return
    elseif spot.cause then
      remark(spot.cause, spot.place)
    end
    if spot.frame.module == "[uprobes]" then
      remark("trampoline")
    elseif is_outermost and record.is_full and #stack >= #record then
      stack[depth + 1] = TRUNCATED
      return remark("deep")
    elseif is_outermost or spot.hides_caller and (depth > 1 or record.caller == 0) then
      remark("frameless", text.base_name(spot.frame.module))
    end
  end
end

--- To be called when the follower has come to the record's time.
---@param record perfbpf.bpf.StackRecord
---@param follower perfbpf.bpf.Follower
---@param doubt string? a cause that holds for all of it
---@return perfbpf.bpf.StoredStack
function user_stacks.locate(record, follower, doubt)
  local stack, process = {}, assert(follower:process(record.pid))
  local function remark(cause, place)
    stack.remarks = stack.remarks or {}
    stack.remarks[cause] = stack.remarks[cause] or place or ""
  end
  if doubt then
    remark(doubt)
  end
  if record.flags & stack_record.SYMBOL ~= 0 then
    stack[1] = follower:symbol_at(process, record[1])
    if stack[1].cause then
      remark(stack[1].cause, stack[1].place)
    end
    return stack
  end
  if record.caller ~= 0 and not has_caller(record, follower, process) then
    table.insert(record, 2, record.caller)
  end
  for depth, address in ipairs(record) do
    -- A return address may lie past the end of its function, but a return probe's begins its mapping.
    -- One that leads to no code is noise.
    stack[depth] = depth > 1 and follower:code_at(process, address - 1) or follower:code_at(process, address)
    if not stack[depth] then
      break
    end
  end
  if stack[1] then
    review(stack, record, remark)
  else
    stack[1] = UNKNOWN
    -- During an exec the registers are still the old program's.
    if not (doubt or process.is_in_exec) then
      remark("unmapped")
    end
  end
  return stack
end

return user_stacks
