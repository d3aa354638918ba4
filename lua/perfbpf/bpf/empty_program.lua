-- A program that does nothing, with which to try what the kernel allows.
local core = require "perfbpf.native"

local empty_program = {}

empty_program.INSTRUCTIONS = string.pack("<i8i8", 0xb7, 0x95) -- r0 = 0; exit

---@param type string as libbpf names the kernel's types of program
---@param attach_type? integer
---@return perfbpf.core.Fd?, string?, integer?
function empty_program.load(type, attach_type)
  return core.bpf_load_program {
    type = type, name = "pb_trial", instructions = empty_program.INSTRUCTIONS,
    expected_attach_type = attach_type,
  }
end

return empty_program
