-- What the compiler asks of this machine. Few functions need any of it, so large parts load on first use.
local kernel_image = require "perfbpf.system.kernel_image"

---@class perfbpf.compiler.Services
local services = { percpu_lookalikes = kernel_image.percpu_lookalikes }

---@param name string such as "errno"
---@return perfbpf.bpf.NameKind?
---@return string? problem
function services.kind_of_name(name)
  return require("perfbpf.bpf.decoders").find_kind(name)
end

---@param symbol string
---@return integer? address
---@return string? problem
function services.kernel_address(symbol)
  return require("perfbpf.bpf.decoders.kernel_symbols").address_of(symbol)
end

--- Where programs keep their stacks: the module bpf/decoders/stack_store.lua.
---@return table
function services.stack_store()
  return (require "perfbpf.bpf.decoders.stack_store")
end

--- The kernel's types and prototypes: the module types/kernel.lua.
---@return table
function services.kernel_types()
  return (require "perfbpf.types.kernel")
end

---@return perfbpf.compiler.Printer
function services.printer()
  return require("perfbpf.bpf.printer").new()
end

return services
