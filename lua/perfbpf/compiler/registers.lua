-- Where each architecture's `struct pt_regs` keeps its registers, and how it passes arguments.

---@class perfbpf.compiler.Convention
---@field arguments string[]
---@field stack_arguments integer where the rest start, from the stack pointer at entry

---@class perfbpf.compiler.Architecture: perfbpf.compiler.Convention
---@field size integer of the registers, which a perf_event's sample_period and addr follow
---@field offsets table<string, integer>
---@field result string in C and in Go
---@field link? string holds the return address, if a call does not push it
---@field goroutine string holds it as a Go function is entered, and as it returns
---@field go { registers: perfbpf.compiler.Convention, stack: perfbpf.compiler.Convention }

local GO_ON_STACK = { arguments = {}, stack_arguments = 8 }

---@type perfbpf.compiler.Architecture
local x86_64 = {
  size = 168, offsets = {}, arguments = { "rdi", "rsi", "rdx", "rcx", "r8", "r9" }, result = "rax",
  stack_arguments = 8, goroutine = "r14",
  go = {
    registers = {
      arguments = { "rax", "rbx", "rcx", "rdi", "rsi", "r8", "r9", "r10", "r11" }, stack_arguments = 8,
    },
    stack = GO_ON_STACK,
  },
}
for index, name in ipairs {
  "r15", "r14", "r13", "r12", "rbp", "rbx", "r11", "r10", "r9", "r8", "rax", "rcx", "rdx", "rsi",
  "rdi", "orig_rax", "rip", "cs", "eflags", "rsp", "ss",
} do
  x86_64.offsets[name] = (index - 1) * 8
end
x86_64.offsets.ip, x86_64.offsets.sp = x86_64.offsets.rip, x86_64.offsets.rsp

---@type perfbpf.compiler.Architecture
local aarch64 = {
  size = 272, offsets = { fp = 232, lr = 240, sp = 248, pc = 256, ip = 256, pstate = 264 },
  arguments = { "x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7" }, result = "x0",
  stack_arguments = 0, link = "x30", goroutine = "x28",
  go = { registers = { arguments = {}, stack_arguments = 8 }, stack = GO_ON_STACK },
}
for number = 0, 15 do
  aarch64.go.registers.arguments[number + 1] = "x" .. number
end
for number = 0, 30 do
  aarch64.offsets["x" .. number] = number * 8
end

return { x86_64 = x86_64, aarch64 = aarch64 }
