-- The stack of a blocked thread, read from /proc without stopping it.
local linux = require "perfbpf.system.linux"
local proc = require "perfbpf.system.proc"
local processes = require "perfbpf.symbols.processes"

local snapshot = {}

local WORD, MOST_TRIES = 8, 64
local DIRECT_CALL, DIRECT_CALL_SIZE = 0xe8, 5

--- The node of a thread's name, with no frame below it.
---@param collector perfbpf.tools.Collector
---@param pid integer
---@param tid integer
---@return integer
function snapshot.root_of(collector, pid, tid)
  return (collector:parent(collector:unwind { pid = pid, tid = tid }))
end

--- The locations of a stack that stops short of its thread's entry, the innermost first; nil for any other.
---@param collector perfbpf.tools.Collector
---@param node integer
---@return perfbpf.symbols.Location[]?
local function if_cut(collector, node)
  local locations, parent, location = {}, collector:parent(node)
  while parent ~= 0 do
    if collector.entries[location] or location == collector.truncated then
      return nil
    end
    locations[#locations + 1] = location
    parent, location = collector:parent(parent)
  end
  if #locations > 1 and locations[#locations] == collector.unknown then
    locations[#locations] = nil
  end
  return locations
end

--- Whether the instruction before a return address calls a function; nil if it is no direct call.
---@param collector perfbpf.tools.Collector
---@param state perfbpf.tools.Snapshot
---@param return_address integer
---@param callee perfbpf.Frame
---@return boolean?
local function calls(collector, state, return_address, callee)
  local code = proc.memory(state.tid, return_address - DIRECT_CALL_SIZE, DIRECT_CALL_SIZE)
  if #code < DIRECT_CALL_SIZE or code:byte() ~= DIRECT_CALL then
    return nil
  end
  local namer = collector.namer
  local called = namer:user_location(namer.processes:get(state.pid), return_address + ("<i4"):unpack(code, 2))
  return called ~= nil and (called.frame == callee or called.frame.name == callee.name .. "@plt")
end

--- /proc does not give the frame pointer, which x86-64 code that keeps one needs to be unwound. It points
--- just below a return address, so those are tried in turn. Earlier calls have left some behind, so one is
--- believed if it follows a call to this very function. After an indirect call, it must be the first that
--- leads anywhere, and lead all the way out.
---@param collector perfbpf.tools.Collector
---@param state perfbpf.tools.Snapshot
---@param cut integer the node that unwinding gave without it
---@param outermost perfbpf.Frame the function that could not be left
---@return integer node
local function unwind_with_frame_pointer(collector, state, cut, outermost)
  local process, stack = collector.namer.processes:get(state.pid), state.stack or ""
  local tries, is_first = 0, true
  for offset = 0, #stack - 2 * WORD, WORD do
    local return_address = ("I8"):unpack(stack, offset + WORD + 1)
    if tries < MOST_TRIES and return_address > 0 and processes.mapping_at(process, return_address) then
      tries, state.fp = tries + 1, state.sp + offset
      local node = collector:unwind(state)
      if node ~= cut then
        local is_its_call = calls(collector, state, return_address, outermost)
        if is_its_call or is_its_call == nil and is_first and not if_cut(collector, node) then
          return node
        end
        is_first = false
      end
    end
  end
  return cut
end

---@param collector perfbpf.tools.Collector
---@param state perfbpf.tools.Snapshot
---@return integer node
local function user_stack(collector, state)
  local node = collector:unwind(state)
  local cut = if_cut(collector, node)
  if cut and cut[#cut].binary and linux.architecture() == "x86_64" then
    node = unwind_with_frame_pointer(collector, state, node, cut[#cut].frame)
    cut = if_cut(collector, node)
  end
  if not cut then
    return node
  end
  node = snapshot.root_of(collector, state.pid, state.tid)
  node = collector:child(node, collector.namer:place("user", nil, "[callers unknown]"))
  for index = #cut, 1, -1 do
    node = collector:child(node, cut[index])
  end
  return node
end

---@param collector perfbpf.tools.Collector
---@param pid integer
---@param tid integer
---@return integer|false node false if /proc shows nothing of it
function snapshot.take(collector, pid, tid)
  local in_kernel, pc, sp = proc.kernel_stack(tid), proc.blocked_at(tid)
  local node
  if pc and sp then
    local stack = proc.memory(tid, sp, collector.unwinding.stack_size or 0)
    node = user_stack(collector, { pid = pid, tid = tid, pc = pc, sp = sp, stack = stack })
  elseif in_kernel[1] then
    node = snapshot.root_of(collector, pid, tid)
  else
    return false
  end
  for index = #in_kernel, 1, -1 do
    local call = in_kernel[index]
    node = collector:child(node, collector.namer:place("kernel", call.module or "[kernel]", call.name))
  end
  return node
end

return snapshot
