-- What the compiler asks of this machine. Few functions need any of it, so each part loads on first use.

---@class perfbpf.compiler.Services
local services = {}

---@param name string such as "errno"
---@return perfbpf.bpf.NameKind?
---@return string? problem
function services.kind_of_name(name)
  return require("perfbpf.bpf.decoders.kinds").find(name)
end

--- The kernel's types and prototypes: the module types/kernel.lua.
---@return table
function services.kernel_types()
  return require "perfbpf.types.kernel"
end

return services
