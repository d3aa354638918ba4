-- What the kernel's return probe does harm to. It swaps a call's return address for a trampoline's, and
-- takes each thread to have one stack that never moves.
local elf = require "perfbpf.symbols.elf"
local library = require "perfbpf.event.sites.library"
local text = require "perfbpf.util.text"

local hazards = {}

---@class perfbpf.event.Hazard
---@field risk string what ends a program that has some habit
---@field marks string[] functions that a program with the habit has or imports

---@type perfbpf.event.Hazard
local CONTEXTS = {
  risk = "it switches stacks during a call",
  marks = {
    "makecontext", "swapcontext", "sigaltstack", "make_fcontext", "coctx_swap", "coro_transfer", "mco_resume",
    "aco_resume", "slp_switch",
  },
}
---@type perfbpf.event.Hazard
local EXCEPTIONS = {
  risk = "an exception passes through the function",
  marks = { "__cxa_throw", "__gxx_personality_v0", "rust_eh_personality" },
}
local HAZARDS = { EXCEPTIONS, CONTEXTS }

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

--- A glob asks about each of hundreds of functions.
---@type table<perfbpf.symbols.Elf, table<integer, perfbpf.event.Fatality>>
local fatal_addresses = setmetatable({}, { __mode = "k" })

---@param file perfbpf.symbols.Elf
---@return table<integer, perfbpf.event.Fatality>
local function find_fatal_addresses(file)
  local by_address = {}
  for name, fatality in pairs(FATAL) do
    for _, symbol in ipairs(file:symbols(name)) do
      by_address[symbol.address] = fatality
    end
  end
  return by_address
end

--- Why the kernel's return probe on a function is sure to do harm. It goes by the address, since a
--- function has aliases and may be given as an offset.
---@param file perfbpf.symbols.Elf
---@param address integer
---@return perfbpf.event.Fatality?
function hazards.fatality_at(file, address)
  fatal_addresses[file] = fatal_addresses[file] or find_fatal_addresses(file)
  if fatal_addresses[file][address] then
    return fatal_addresses[file][address]
  end
  local name, is_stub = file:function_at(address), file:stub_section_at(address) ~= nil
  local imported = is_stub and FATAL[require("perfbpf.symbols.plt").target_at(file, address)]
  if imported then
    return imported
  end
  -- A library's entry point may be any function that happens to come first.
  local starts_program = address == file.entry and (file.kind == "executable" or not name)
  local is_piece = name and name:find("%.cold") or not is_stub and file:has_frame_at(address)
  return (starts_program or is_piece) and NOT_CALLED or nil
end

---@param names string a table of NUL-terminated names, in which one may be the end of another
---@param name string
---@return boolean
local function lists(names, name)
  return names:find(name .. "\0", 1, true) ~= nil
end

--- Adds what shows each of a file's habits.
---@param file perfbpf.symbols.Elf
---@param signs table<perfbpf.event.Hazard, string>
local function add_signs(file, signs)
  local dynamic, full = file:section_bytes(".dynstr") or "", file:section_bytes(".strtab")
  local exported = lists(dynamic, "sigaltstack") and file:dynamic_table()
  if exported and exported:list("__libc_start_main")[1] then
    return -- the C library offers all of this to others
  end
  local function add(hazard, sign)
    signs[hazard] = signs[hazard] or ("%s in %s"):format(sign, text.base_name(file.path))
  end
  for _, hazard in ipairs(HAZARDS) do
    for _, mark in ipairs(hazard.marks) do
      if lists(dynamic, mark) or full and lists(full, mark) then
        add(hazard, mark)
      end
    end
  end
  -- Any static program has an unwinder, so that counts only if it is imported, or no symbols say more.
  if lists(dynamic, "_Unwind_RaiseException")
    or not full and file:section(".gcc_except_table") and not lists(dynamic, "_Unwind_Resume") then
    add(EXCEPTIONS, "an unwinder")
  end
end

---@class perfbpf.event.Habits
---@field throws boolean
---@field has_many_stacks boolean
---@field warning string what would crash the program under the kernel's probe, and what suggests it

--- An exception or a switch in any of a process's files can pass through a function of any other.
---@param file perfbpf.symbols.Elf the one that is probed
---@param target perfbpf.system.Target?
---@return perfbpf.event.Habits? habits nil if it has none that matter
function hazards.of_program(file, target)
  local signs, risks = {}, {}
  add_signs(file, signs)
  for _, code_file in ipairs(target and library.files_of(target) or {}) do
    local other <close> = code_file.path ~= file.path and elf.open(code_file.path) or nil
    if other then
      add_signs(other, signs)
    end
  end
  for _, hazard in ipairs(HAZARDS) do
    risks[#risks + 1] = signs[hazard] and ("if %s (it has %s)"):format(hazard.risk, signs[hazard])
  end
  return risks[1] and {
    throws = signs[EXCEPTIONS] ~= nil, has_many_stacks = signs[CONTEXTS] ~= nil,
    warning = "the program will crash " .. table.concat(risks, ", or "),
  }
end

return hazards
