-- What the specs of names share. The workload takes steps, such as "copy 0 moved 10".
local elf = require "perfbpf.symbols.elf"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local probing = require "spec.support.probing"
local support = require "spec.support"

local naming = { PROGRAM = support.workload("named"), LIBRARY = support.workload("named-library") }

--- Runs shell commands in a directory, with $P for the workload.
function naming.run(dir, script, program)
  for tool in script:gmatch("%f[%w]objcopy") do
    needs.program(tool)
  end
  local output, status = support.shell(
    ("set -e; P=$(realpath %s); cd %s; %s"):format(program or naming.PROGRAM, dir.path, script))
  assert(status == 0, output)
  return output
end

function naming.address_of(path, name)
  local file <close> = assert(elf.open(path))
  return file:symbols(name)[1].address
end

--- Runs the workload up to a stop, after the steps. Gives the child, and the addresses that it tells.
function naming.stopped(steps, later_steps, path)
  local dir <close> = support.directory()
  local command = probing.command(("%s tell 0 stop 0 %s"):format(steps, later_steps), path or naming.PROGRAM)
  command.stdout = dir.path .. "/out"
  local child = assert(pb.spawn(command))
  assert(child:start())
  probing.await_stop(child)
  local told <close>, addresses = assert(io.open(command.stdout)), {}
  for _, name in ipairs { "movable", "initialised", "zeroed", "array", "constant", "in_cxx", "stdout" } do
    addresses[name] = told:read("n")
  end
  return child, addresses
end

return naming
