-- What the compiler asks of this machine. Few functions need any of it, so each part loads on first use.

---@class perfbpf.compiler.Services
local services = {}

return services
