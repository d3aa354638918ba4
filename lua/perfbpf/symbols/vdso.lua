-- The code that the kernel maps into every process.
local proc = require "perfbpf.system.proc"

local vdso = {}

local LONGEST_WRAPPER, HIGHEST_32_BIT_ADDRESS = 32, 0xffffffff

--- Whether a vdso there is that of a 32-bit process, which is not the one that `image` gives.
---@param address integer
---@return boolean
function vdso.is_narrow(address)
  return address <= HIGHEST_32_BIT_ADDRESS
end

--- The kernel maps the same vdso into every 64-bit process, so this one's copy serves.
---@return string?
function vdso.image()
  for _, mapping in ipairs(proc.mappings("self", true) or {}) do
    if mapping.name == "[vdso]" then
      local memory <close> = io.open("/proc/self/mem", "rb")
      return memory and memory:seek("set", mapping.start) and memory:read(mapping.size) or nil
    end
  end
  return nil
end

--- Where some code's last instruction jumps to, if it is a jump.
---@param machine string
---@param code string
---@param address integer
---@return integer?
local function final_jump(machine, code, address)
  if machine == "x86_64" and code:find("\xe9....$") then
    return address + #code + ("<i4"):unpack(code, -4)
  elseif machine == "x86_64" and code:find("\xeb.$") then
    return address + #code + ("i1"):unpack(code, -1)
  elseif machine == "aarch64" and code:find("...[\x14-\x17]$") then
    return address + #code - 4 + 4 * ((("<I4"):unpack(code, -4) & 0x3ffffff ~ 0x2000000) - 0x2000000)
  end
  return nil
end

--- On many kernels an entry point only jumps to an inner function, which has no symbol.
---@param file perfbpf.symbols.Elf
---@param start integer of such a function
---@return string? name of the entry point
function vdso.entry_to(file, start)
  for _, symbol in ipairs(file:symbols()) do
    local is_short = symbol.type == "function" and symbol.size <= LONGEST_WRAPPER
    local code = is_short and file:read_at(symbol.address, symbol.size)
    if code and final_jump(file.machine, code, symbol.address) == start then
      return (file:function_at(symbol.address))
    end
  end
  return nil
end

return vdso
