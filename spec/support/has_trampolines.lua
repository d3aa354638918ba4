local core = require "perfbpf.native"
local kernel = require "perfbpf.types.kernel"
local needs = require "spec.support.needs"

local FENTRY = 24

--- Whether fentry programs work. It asks the kernel itself, with an empty program.
return function()
  local program <close> = core.bpf_load_program {
    type = "tracing", instructions = string.pack("<i8i8", 0xb7, 0x95), expected_attach_type = FENTRY,
    attach_btf_id = assert(kernel.prototype("hrtimer_nanosleep")).id,
  }
  local link <close> = program and core.bpf_attach_raw_tracepoint(program)
  return link ~= nil and needs.has_kernel(5, 12)
end
