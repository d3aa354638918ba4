-- Where each architecture's `struct pt_regs` keeps its registers, and how it passes arguments.

---@class perfbpf.compiler.Architecture
---@field size integer of the registers, which a perf_event's sample_period and addr follow
---@field offsets table<string, integer>
---@field arguments string[]
---@field result string
---@field stack_arguments integer where the rest start, from the stack pointer at entry

---@type perfbpf.compiler.Architecture
local x86_64 = {
  size = 168, offsets = {}, arguments = { "rdi", "rsi", "rdx", "rcx", "r8", "r9" }, result = "rax",
  stack_arguments = 8,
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
  stack_arguments = 0,
}
for number = 0, 30 do
  aarch64.offsets["x" .. number] = number * 8
end

return { x86_64 = x86_64, aarch64 = aarch64, arm64 = aarch64 }
