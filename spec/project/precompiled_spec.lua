local core = require "perfbpf.native"
local support = require "spec.support"

describe("the Lua layer's bytecode", function()
  local function run_copy(edit, source)
    local copy <close> = support.directory()
    support.shell(("cp -rL lua/* %s && cd %s && %s"):format(copy.path, copy.path, edit))
    local paths = ("LUA_PATH='%s/?.lua;%s/?/init.lua' LUA_CPATH='%s/?.so'")
      :format(copy.path, copy.path, core.real_path(support.BUILD))
    return (support.lua(source, paths):gsub(copy.path:gsub("%p", "%%%0"), "COPY"))
  end

  it("stands in for the files, under their names", function()
    assert.equal("@COPY/perfbpf/records/timer.lua\t:preload:\n", run_copy("true", [[
      local _ = require("perfbpf").STOP
      local module, origin = require "perfbpf.records.timer"
      print(debug.getinfo(module.timer).source, origin)]]))
  end)

  it("gives way to a file that was edited, even to the same size", function()
    assert.equal("timer: EVERY 1 s, called 0 times\n", run_copy(
      "sed -i 's/timer: every/timer: EVERY/' perfbpf/records/timer.lua",
      [[print(require("perfbpf").timer(1, print))]]))
  end)
end)
