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

  for _, mode in ipairs { "incremental", "generational" } do
    --- Gives how many rounds the collector makes while `work` runs, and the heap's KiB after it.
    local function rounds_of(work)
      local output = support.lua(([[
        require "perfbpf.native"
        collectgarbage("MODE")
        collectgarbage()
        local rounds, kept = 0, {}
        local function count_next()
          setmetatable({}, { __gc = function() rounds = rounds + 1; count_next() end })
        end
        count_next()
        %s
        print(rounds, math.floor(collectgarbage("count")), collectgarbage("MODE"))]]):gsub("MODE", mode)
        :format(work))
      local rounds, kib, last_mode = output:match("^(%d+)\t(%d+)\t(%a+)\n$")
      assert.equal(mode, last_mode, output)
      return tonumber(rounds), tonumber(kib)
    end

    it(("puts the %s collector off, but not for good"):format(mode), function()
      local LOAD = 'require "perfbpf"; require "perfbpf.bpf.probe"; require "perfbpf.compiler"\n'
      local rounds, kib = rounds_of(LOAD)
      local as_much = ('while collectgarbage("count") < %d do kept = { kept } end'):format(kib)
      assert.is_true(rounds < rounds_of(as_much))
      local _, after_garbage = rounds_of(LOAD .. "for _ = 1, 300000 do kept = {} end")
      assert.is_true(after_garbage < 4 * kib)
      assert.equal(0, (rounds_of('collectgarbage("stop"); rounds = 0\n' .. LOAD)))
    end)
  end

  it("gives way to a file that was edited, even to the same size", function()
    assert.equal("timer: EVERY 1 s, called 0 times\n", run_copy(
      "sed -i 's/timer: every/timer: EVERY/' perfbpf/records/timer.lua",
      [[print(require("perfbpf").timer(1, print))]]))
  end)
end)
