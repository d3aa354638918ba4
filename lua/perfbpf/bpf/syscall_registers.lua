-- Lowers reads of a system call from the kernel's own sys_enter and sys_exit, whose raw arguments are the
-- task's saved registers, and then the call's number or its result.
local ARCHITECTURES = require "perfbpf.compiler.registers"
local ctx = require "perfbpf.compiler.builtins.ctx"
local integers = require "perfbpf.compiler.integers"
local linux = require "perfbpf.system.linux"
local memory = require "perfbpf.compiler.memory"
local services = require "perfbpf.bpf.services"
local task = require "perfbpf.compiler.builtins.task"

local syscall_registers = {}

local WORD = 8
local X86, ARM = ARCHITECTURES.x86_64.offsets, ARCHITECTURES.aarch64.offsets
-- The kernel's registers go on past those that a program's ctx has.
local ORIG_X0, SYSCALLNO = ARCHITECTURES.aarch64.size, ARCHITECTURES.aarch64.size + WORD
local TS_COMPAT, PSR_MODE32_BIT, TIF_32BIT = 0x2, 0x10, 1 << 22

---@param lowering perfbpf.compiler.Lowering
---@param base perfbpf.compiler.Operand
---@param offset perfbpf.compiler.Operand
---@param size integer
---@return perfbpf.compiler.Operand
local function read(lowering, base, offset, size)
  local graph = lowering.graph
  return (memory.peek(graph, "probe_read_kernel", integers.alu(graph, "add", base, offset), size))
end

---@param lowering perfbpf.compiler.Lowering
---@param offset perfbpf.compiler.Operand
---@param size integer
---@return perfbpf.compiler.Operand
local function saved(lowering, offset, size)
  return read(lowering, ctx.word(lowering, 0), offset, size)
end

--- Where x86-64 has `status` in the thread_info that starts every task_struct. BTF takes milliseconds to
--- read, so this rests on the version: Linux 5.11 put `syscall_work` before it, and nothing has moved since.
--- An older kernel may have been given that change, so there BTF decides.
---@return integer
function syscall_registers.status_offset()
  if not linux.is_older_than("5.11") then
    return 2 * WORD
  end
  local described = services.kernel_types().task()
  local thread_info = described and described.fields[1].type
  for _, field in ipairs(thread_info and thread_info.fields or {}) do
    if field.name == "status" then
      return field.offset
    end
  end
  return WORD
end

--- Where an architecture keeps a call.
---@class perfbpf.bpf.CallLayout
---@field number integer
---@field arguments integer[]
---@field compat_arguments? integer[] those of a 32-bit call, if they lie elsewhere
---@field compat_flag fun(lowering: perfbpf.compiler.Lowering): perfbpf.compiler.Operand 0 in a 64-bit call

---@type table<string, perfbpf.bpf.CallLayout>
local LAYOUTS = {
  x86_64 = {
    number = X86.orig_rax,
    arguments = { X86.rdi, X86.rsi, X86.rdx, X86.r10, X86.r8, X86.r9 },
    compat_arguments = { X86.rbx, X86.rcx, X86.rdx, X86.rsi, X86.rdi, X86.rbp },
    -- The registers do not tell, as 64-bit code can make a 32-bit call. The thread's `status` does.
    compat_flag = function(lowering)
      local status = read(lowering, task.task(lowering), syscall_registers.status_offset(), 4)
      return integers.alu(lowering.graph, "band", status, TS_COMPAT)
    end,
  },
  aarch64 = {
    number = SYSCALLNO,
    arguments = { ORIG_X0, ARM.x1, ARM.x2, ARM.x3, ARM.x4, ARM.x5 },
    compat_flag = function(lowering)
      return integers.alu(lowering.graph, "band", saved(lowering, ARM.pstate, 4), PSR_MODE32_BIT)
    end,
  },
}

---@param arch string
---@return boolean
function syscall_registers.are_known(arch)
  return LAYOUTS[arch] ~= nil
end

--- The number on entry, or the result on exit.
---@param lowering perfbpf.compiler.Lowering
---@return perfbpf.compiler.Operand
function syscall_registers.second_word(lowering)
  return ctx.word(lowering, WORD)
end

--- The number on exit. It is -1 after a call that has replaced the registers, such as rt_sigreturn.
---@param lowering perfbpf.compiler.Lowering
---@return perfbpf.compiler.Operand
function syscall_registers.saved_number(lowering)
  return lowering.graph:once("system call", function()
    local number = saved(lowering, LAYOUTS[lowering.options.arch].number, 4)
    return integers.extend(lowering.graph, number, 32, true)
  end)
end

--- Is 0 unless the call is a 32-bit one, whose numbers mean other calls.
---@param lowering perfbpf.compiler.Lowering
---@return perfbpf.compiler.Operand
function syscall_registers.compat_flag(lowering)
  return lowering.graph:once("32-bit call", function()
    return LAYOUTS[lowering.options.arch].compat_flag(lowering)
  end)
end

--- As `compat_flag`, but for any kind of program. arm64 has it in the flags that start every task_struct.
---@param lowering perfbpf.compiler.Lowering
---@return perfbpf.compiler.Operand
function syscall_registers.in_compat_call(lowering)
  if lowering.options.arch == "x86_64" then
    return syscall_registers.compat_flag(lowering)
  end
  return integers.alu(lowering.graph, "band", read(lowering, task.task(lowering), 0, 4), TIF_32BIT)
end

--- An argument of a 64-bit call.
---@type perfbpf.bpf.WordReader
function syscall_registers.argument(lowering, number)
  return lowering.graph:once("system call's argument " .. number, function()
    return saved(lowering, LAYOUTS[lowering.options.arch].arguments[number], WORD)
  end)
end

--- An argument of a call of either width.
---@type perfbpf.bpf.WordReader
function syscall_registers.any_argument(lowering, number)
  local graph, layout = lowering.graph, LAYOUTS[lowering.options.arch]
  if not layout.compat_arguments then
    return syscall_registers.argument(lowering, number)
  end
  local is_compat = graph:assume(syscall_registers.compat_flag(lowering), "==", 0)
  local offset =
    graph:join({ graph.block, is_compat }, { layout.arguments[number], layout.compat_arguments[number] })
  return saved(lowering, offset, WORD)
end

return syscall_registers
