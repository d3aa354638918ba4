-- What the kernel's return probe does harm to. It swaps a call's return address for a trampoline's, and
-- takes each thread to have one stack that never moves.
local elf = require "perfbpf.symbols.elf"
local library = require "perfbpf.event.sites.library"

local hazards = {}

---@class perfbpf.event.Hazard
---@field habit string as in "the program ..."
---@field risk string what then ends the program
---@field has_many_stacks? boolean
---@field marks string[] functions that a program with the habit has or imports

---@type perfbpf.event.Hazard
local CONTEXTS = {
  habit = "switches stacks", risk = "a call is under way on two stacks of one thread", has_many_stacks = true,
  marks = {
    "makecontext", "swapcontext", "sigaltstack", "make_fcontext", "coctx_swap", "coro_transfer", "mco_resume",
    "aco_resume", "slp_switch",
  },
}
---@type perfbpf.event.Hazard
local EXCEPTIONS = {
  habit = "uses exceptions", risk = "an exception passes through the function",
  marks = { "__cxa_throw", "__gxx_personality_v0", "rust_eh_personality" },
}

---@class perfbpf.event.Fatality
---@field reason string
---@field is_safe_in_place? boolean its return instructions do return

local SAVES = { reason = "it saves its return address, to come back to it later" }
local SWITCHES = { reason = "it returns on another stack" }
local ASKS = { reason = "it finds its caller by its return address", is_safe_in_place = true }
local UNWINDS = { reason = "it unwinds the stack from its return address", is_safe_in_place = true }
local NOT_CALLED = { reason = "no call leads there, so the stack holds no return address" }

---@type table<string, perfbpf.event.Fatality>
local FATAL = {
  setjmp = SAVES, _setjmp = SAVES, sigsetjmp = SAVES, __sigsetjmp = SAVES, getcontext = SAVES,
  swapcontext = SWITCHES, setcontext = SWITCHES, jump_fcontext = SWITCHES, ontop_fcontext = SWITCHES,
  coctx_swap = SWITCHES, coro_transfer = SWITCHES,
  dlopen = ASKS, dlmopen = ASKS, dlsym = ASKS, dlvsym = ASKS,
  mcount = ASKS, _mcount = ASKS, __fentry__ = ASKS,
  backtrace = UNWINDS, pthread_exit = UNWINDS, __cxa_throw = UNWINDS, __cxa_rethrow = UNWINDS,
  _Unwind_RaiseException = UNWINDS, _Unwind_Resume = UNWINDS, _Unwind_Resume_or_Rethrow = UNWINDS,
  _Unwind_ForcedUnwind = UNWINDS, _Unwind_Backtrace = UNWINDS,
  _start = NOT_CALLED, _dl_start_user = NOT_CALLED, __restore_rt = NOT_CALLED, __start_context = NOT_CALLED,
}

--- Why the kernel's return probe on a function is sure to do harm. It goes by the address, since a
--- function has aliases and may be given as an offset.
---@param file perfbpf.symbols.Elf
---@param address integer
---@return perfbpf.event.Fatality?
function hazards.fatality_at(file, address)
  for name, fatality in pairs(FATAL) do
    for _, symbol in ipairs(file:symbols(name)) do
      if symbol.address == address then
        return fatality
      end
    end
  end
  local name = file:function_at(address)
  -- A library's entry point may be any function that happens to come first.
  local starts_program = address == file.entry and (file.kind == "executable" or not name)
  local is_piece = name and name:find("%.cold") or not file:is_stub(address) and file:has_frame_at(address)
  return (starts_program or is_piece) and NOT_CALLED or nil
end

---@param names string a table of NUL-terminated names, in which one may be the end of another
---@param name string
---@return boolean
local function lists(names, name)
  return names:find(name .. "\0", 1, true) ~= nil
end

---@param file perfbpf.symbols.Elf
---@return perfbpf.event.Hazard?
function hazards.of_file(file)
  local dynamic, full = file:section_bytes(".dynstr") or "", file:section_bytes(".strtab")
  if lists(dynamic, "sigaltstack") and file:symbol_tables()[1]:list("__libc_start_main")[1] then
    return nil -- the C library offers all of this to others
  end
  for _, hazard in ipairs { CONTEXTS, EXCEPTIONS } do
    for _, mark in ipairs(hazard.marks) do
      if lists(dynamic, mark) or full and lists(full, mark) then
        return hazard
      end
    end
  end
  -- Any static program has an unwinder, so that counts only if it is imported, or no symbols say more.
  local may_throw = lists(dynamic, "_Unwind_RaiseException")
    or not full and file:section(".gcc_except_table") and not lists(dynamic, "_Unwind_Resume")
  return may_throw and EXCEPTIONS or nil
end

--- An exception or a switch in any of a process's files can pass through a function of any other.
---@param file perfbpf.symbols.Elf the one that is probed
---@param target perfbpf.system.Target?
---@return perfbpf.event.Hazard? the graver, if there are both
function hazards.of_program(file, target)
  local found = hazards.of_file(file)
  for _, code_file in ipairs(target and library.files_of(target) or {}) do
    if found ~= CONTEXTS and code_file.path ~= file.path then
      local other <close> = elf.open(code_file.path)
      found = other and hazards.of_file(other) or found
    end
  end
  return found
end

return hazards
