-- What is particular to each runtime that writes a perf map.
local linux = require "perfbpf.system.linux"
local text = require "perfbpf.util.text"

local runtimes = {}

local NODE = "--perf-basic-prof"
local JAVA = "-XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit"
local PYTHON = "-X perf"
local FIRST_PYTHON_WITH_MAP, PYTHON_FRAME_SIZE = 12, 16

-- By the name of a file that the process has mapped.
local KNOWN = {
  { files = { "^node$", "^nodejs$", "^libnode%.so" }, remedy = "run node with " .. NODE },
  { files = { "^libjvm%.so$" },
    remedy = "run java with " .. JAVA .. ", or run `jcmd PID Compiler.perfmap` just before the end" },
  { files = { "^libcoreclr%.so$" }, remedy = "run .NET with DOTNET_PerfMapEnabled=1" },
}
local ANY = ("for Node that takes %s, for Java %s, and for Python 3.12 or later %s")
  :format(NODE, JAVA, PYTHON)
local UNSEEN_PYTHON = ("Python's own functions are not shown; run python with %s, or set PYTHONPERFSUPPORT=1")
  :format(PYTHON)

--- What would name the generated code of a process.
---@param process perfbpf.symbols.Process
---@return string
function runtimes.remedy(process)
  for _, mapping in ipairs(process.space:mappings()) do
    local base = text.base_name(mapping.path or "")
    for _, runtime in ipairs(KNOWN) do
      for _, pattern in ipairs(runtime.files) do
        if base:find(pattern) then
          return runtime.remedy
        end
      end
    end
  end
  return ANY
end

--- Python puts a trampoline between each two of its frames, which on x86-64 may keep no frame pointer.
---@param name string? from a perf map
---@return integer? size of its frame, with the return address
function runtimes.frame_size(name)
  return name and name:find("^py::") and linux.architecture() == "x86_64" and PYTHON_FRAME_SIZE or nil
end

--- A note for a profile that shows Python's interpreter, where a flag would show the functions that it ran.
---@param frames table<any, perfbpf.Frame>
---@return string?
function runtimes.unseen_python(frames)
  local is_able = false
  for _, frame in pairs(frames) do
    if frame.kind == "jit" and frame.name:find("^py::") then
      return nil
    elseif frame.name == "_PyEval_EvalFrameDefault" then
      local minor = (frame.module or ""):match("python3%.(%d+)[^/]*$")
      is_able = is_able or minor ~= nil and tonumber(minor) >= FIRST_PYTHON_WITH_MAP
    end
  end
  return is_able and UNSEEN_PYTHON or nil
end

return runtimes
