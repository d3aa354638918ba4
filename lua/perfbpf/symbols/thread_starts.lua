-- Recognises the functions in which threads begin. A stack that reaches one is whole.
local text = require "perfbpf.util.text"

local thread_starts = {}

local NAMES = {}
for name in ([[
  main _start __libc_start_main __libc_start_call_main start_thread clone clone3 __clone __clone3
  thread_start _dl_start _dl_start_user runtime.goexit runtime.goexit.abi0 runtime.mstart
  runtime.mstart.abi0 runtime.mcall runtime.rt0_go runtime.rt0_go.abi0
]]):gmatch("%S+") do
  NAMES[name] = true
end

--- By its name, as no unwind table may say so.
---@param location perfbpf.symbols.Location
---@return boolean
function thread_starts.is_known(location)
  return location.binary ~= nil and NAMES[location.frame.name] == true
end

--- Without its debug file, the C library's caller of main has no name.
---@param frame perfbpf.Frame
---@return boolean
function thread_starts.may_be_in_libc(frame)
  local base = frame.unnamed and frame.module and text.base_name(frame.module) or ""
  return (base:find("^libc[.-]") or base:find("^libpthread") or base:find("^ld%-musl")) ~= nil
end

return thread_starts
