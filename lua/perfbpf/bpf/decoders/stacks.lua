-- From the value of a stack to the names of its functions, with notes on what they lack.
local notes = require "perfbpf.util.notes"
local stack_record = require "perfbpf.compiler.stack_record"
local stack_store = require "perfbpf.bpf.decoders.stack_store"
local suggest = require "perfbpf.util.suggest"
local text = require "perfbpf.util.text"

local stacks = {}

--- The functions of a stack, innermost first. It prints one to a line.
---@alias perfbpf.StackNames string[]

---@param names string[]
---@return string
local function render(names)
  local lines = {}
  for depth, name in ipairs(names) do
    lines[depth] = text.printable(tostring(name))
  end
  return lines[1] and table.concat(lines, "\n") or "[no stack]"
end

local CLASSES = {
  stack = { __name = "perfbpf.stack", __tostring = render },
  user_stack = { __name = "perfbpf.user_stack", __tostring = render },
}

-- A sentence's "%s" stands for the first place where its cause was met.
local SENTENCES = {
  lost = "the frames of some stacks were lost, and show as [lost]: too many new stacks came before the "
    .. "script read them, or since; wait in pb.run or child:wait, and read the results more often",
  deep = "some stacks are cut short, and end in [truncated]: they have more frames than "
    .. "kernel.perf_event_max_stack or than 128, or code without frame pointers led in a circle",
  frameless = "some stacks are cut short or lack a caller, for want of frame pointers in code such as %s; "
    .. "build with -fno-omit-frame-pointer, or use pb.profile, which unwinds without them",
  trampoline = "some stacks have [uprobes] in place of a caller, as a return probe had replaced its address; "
    .. 'give that probe returns = "in_place"',
  stripped = "some functions have no name, because of stripped symbols in files such as %s; install the "
    .. "debug files",
  unreadable = "some addresses have no name, as their file cannot be read (%s)",
  jit = "some generated code has no name; %s",
  reused = "some generated code may be named after other code that lay at the same address: %s lists both",
  cut = "some generated code has a name that may be cut short, as the last line of %s has no end",
  rivals = "other code was loaded at some addresses while they were in use, and their names show as [a or b]",
  unmapped = "some stacks begin at an address where no code is known, and show as [unknown]",
  overrun = "some processes' mappings were lost, so the names of their addresses may be missing or wrong; "
    .. "wait in pb.run or child:wait, which keep up with them",
  unfollowed = "some processes were not followed, and their addresses were named afterwards from /proc, so "
    .. "names may be missing or wrong; attach with pb.probe, to a target that takes them in",
  namespace = "the addresses of processes in other pid namespaces have no names; trace from the initial one",
}

---@type table<string, string>
local OPENINGS = {}
for cause, sentence in pairs(SENTENCES) do
  OPENINGS[cause] = sentence:match("^[^%%]*")
end

--- A list gets one note for each cause, however many files it lies in. Lists take over each other's notes,
--- so only the sentences can tell which causes one has.
---@param list string[] notes
---@param cause string
---@param place string?
local function note(list, cause, place)
  local opening = OPENINGS[cause]
  for _, sentence in ipairs(list) do
    if sentence:find(opening, 1, true) then
      return
    end
  end
  notes.add(list, SENTENCES[cause]:format(text.printable(place or "")))
end

-- Between the traced code and a program lie these, and code that the kernel generated.
local MACHINERY = {
  "^bpf_prog_", "^bpf_trampoline_", "^bpf_trace_run", "^__bpf_trace_", "^__traceiter_", "^perf_trace_",
  "^trace_call_bpf$", "^bpf_get_stack", "^__bpf_get_stack", "^__bpf_prog_run", "^___bpf_prog_run",
  "^perf_syscall_e", "^perf_call_bpf_", "^kprobe_multi_link_", "^fprobe_", "^ftrace_trampoline$",
  "^ftrace_regs_call", "^ftrace_call",
}

---@param name string
---@return boolean
local function is_machinery(name)
  for _, pattern in ipairs(MACHINERY) do
    if name:find(pattern) then
      return true
    end
  end
  return false
end

--- How many of the innermost frames are the tracing's own. Generated code that has been unloaded has no
--- name, or seems to be part of a module that lay before it.
---@param names (string|false)[]
---@param modules (string?)[]
---@return integer
local function count_machinery(names, modules)
  local count = 0
  for depth, name in ipairs(names) do
    if name and is_machinery(name) or not name and count == depth - 1 then
      count = depth
    elseif modules[depth] == "[kernel]" then
      break
    end
  end
  return count
end

---@param record perfbpf.bpf.StackRecord
---@param function_at fun(address: integer): string?, string?
---@param has_names boolean
---@return string[]
local function name_kernel_frames(record, function_at, has_names)
  local caller = record.caller ~= 0 and record.caller ~= record[2] and function_at(record.caller - 1)
  if caller and not caller:find("trampoline") then
    table.insert(record, 2, record.caller)
  end
  local found, modules, names = {}, {}, {}
  for depth, address in ipairs(record) do
    local name, module = function_at(depth == 1 and address or address - 1)
    found[depth], modules[depth] = name or false, module
  end
  -- A sample may well interrupt some other tool's program.
  local is_traced = has_names and record.flags & stack_record.SAMPLED == 0
  for depth = is_traced and count_machinery(found, modules) + 1 or 1, #found do
    names[#names + 1] = found[depth] or "[kernel]"
  end
  if record.is_full then
    names[#names + 1] = "[truncated]"
  end
  return names
end

---@param stack perfbpf.bpf.StoredStack
---@param list string[] notes
---@return string[]
local function kernel_names(stack, list)
  if not stack.names then
    local kernel_symbols = require "perfbpf.bpf.decoders.kernel_symbols"
    local record, problem = assert(stack.record), kernel_symbols.problem()
    local names = name_kernel_frames(record, kernel_symbols.function_at, not problem)
    if record.is_full then
      stack.remarks = { deep = "" }
    end
    if problem then
      notes.add(list, problem)
      return names
    end
    stack.names, stack.record = names, nil
  end
  return table.move(stack.names, 1, #stack.names, 1, {})
end

---@param spot perfbpf.bpf.Spot
---@param stack perfbpf.bpf.StoredStack
---@param hash integer
---@param list string[] notes
---@return string
local function name_of(spot, stack, hash, list)
  local name = (spot.generated or spot).frame.name
  if spot.generated then
    local cause, place = require("perfbpf.symbols.nameless").cause_of(spot.generated, {})
    if cause then
      note(list, cause, place)
    end
  end
  if not spot.rivals then
    return name
  end
  local candidates, last_hit = { name }, stack_store.last_hit(assert(stack.inlet), hash) or math.maxinteger
  for _, rival in ipairs(suggest.keys(spot.rivals)) do
    if spot.rivals[rival] <= last_hit and rival ~= name then
      candidates[#candidates + 1] = rival
    end
  end
  if not candidates[2] then
    return name
  end
  note(list, "rivals")
  return ("[%s]"):format(table.concat(candidates, " or "))
end

---@param hash integer
---@param list string[] notes
---@return string[]? names nil if it was lost
local function names_of(hash, list)
  local stack = hash ~= stack_record.LOST and stack_store.find(hash)
  if not stack then
    note(list, "lost")
    return nil
  end
  local names = stack.inlet and {} or kernel_names(stack, list)
  for depth, spot in ipairs(stack) do
    names[depth] = name_of(spot, stack, hash, list)
  end
  for cause, place in pairs(stack.remarks or {}) do
    note(list, cause, place)
  end
  return names
end

---@param kind "stack"|"user_stack"
---@param hash integer
---@param list string[] notes
---@return perfbpf.StackNames
function stacks.decode(kind, hash, list)
  if hash == stack_record.EMPTY then
    return setmetatable({}, CLASSES[kind])
  end
  return setmetatable(names_of(hash, list) or { "[lost]" }, CLASSES[kind])
end

---@param hash integer
---@param address integer
---@param list string[] notes
---@return string
function stacks.decode_symbol(hash, address, list)
  local names = names_of(hash, list)
  return names and names[1] or ("0x%x"):format(address)
end

---@param value any
---@return "kernel"|"user"|nil space nil unless the value is what `decode` gave
function stacks.space_of(value)
  local class = getmetatable(value)
  return class == CLASSES.stack and "kernel" or class == CLASSES.user_stack and "user" or nil
end

return stacks
