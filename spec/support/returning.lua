-- What the specs of return probes share. Each workload prints its work, and exits with 7.
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local probing = require "spec.support.probing"
local support = require "spec.support"

local returning = { PLAIN = support.workload("returning") }
returning.SWITCHING = returning.PLAIN .. "-switching"

function returning.needs_probes()
  probing.needs_uprobes()
  needs.decoder()
end

function returning.throwing()
  return needs.workload("throwing", "g++")
end

function returning.growing()
  return needs.workload("growing", "go")
end

--- Runs a command under pb.funcstat, and asserts that it prints and exits as it does alone.
function returning.unharmed(functions, command, options)
  local words = {}
  for index, word in ipairs(command) do
    words[index] = support.quote(word)
  end
  local alone, status = support.shell(table.concat(words, " "))
  local directory <close> = support.directory()
  local out, err = directory.path .. "/out", directory.path .. "/err"
  local result, message = pb.funcstat(functions, { command = command, stdout = out, stderr = err }, options)
  if result then
    local traced = support.shell(("cat %s %s"):format(out, err))
    assert(traced == alone and result.exit_code == status, ("under %s it gave %q and %s, and alone %q and %d")
      :format(functions, traced, result.exit_code or result.signal, alone, status))
  end
  return result, message
end

--- The file offset of a function, as a probe takes it.
function returning.offset_of(path, name)
  local file <close> = assert(require("perfbpf.symbols.elf").open(path))
  return ("%#x"):format(file:offset_of(file:symbols(name)[1].address))
end

return returning
