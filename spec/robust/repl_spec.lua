-- The stock interpreter's prompt, in a real terminal.
local needs = require "spec.support.needs"
local support = require "spec.support"

local COMMAND = support.BUILD .. "/bin/perfbpf"

local function open_terminal(command)
  local scratch = support.directory()
  local function tmux(arguments)
    return (support.shell(("tmux -S %s/socket -f /dev/null %s"):format(scratch.path, arguments)))
  end
  local terminal = setmetatable({}, { __close = function()
    tmux("kill-server")
    local _ <close> = scratch
  end })

  --- Sends keys, and waits until the screen ends with the pattern.
  function terminal.expect(keys, pattern)
    tmux("send-keys " .. keys)
    local screen
    for _ = 1, 600 do
      screen = tmux("capture-pane -p -J"):gsub("%s+$", "")
      if screen:find(pattern .. "$") then
        return screen
      end
      os.execute("sleep 0.05")
    end
    error(("expected %q at the end of:\n%s"):format(pattern, screen), 2)
  end

  function terminal.enter(line, pattern)
    return terminal.expect(support.quote(line) .. " Enter", pattern)
  end

  command = command or support.LUA .. " -i -l pb=perfbpf"
  tmux("new-session -d -x 200 -y 200 " .. support.quote("exec " .. command))
  terminal.expect("", "Lua 5.4.*\n>")
  return terminal
end

describe("the REPL", function()
  needs.in_each_test(function()
    needs.bpf()
    needs.program("tmux")
  end)

  it("prints every handle and result, and compiles what is typed", function()
    local terminal <close> = open_terminal()
    for _, step in ipairs {
      { "pb", "perfbpf %d[^\n]*stat[^\n]*" },
      { "c = pb.spawn { 'true' } return c", "%(held%): true" },
      { "s = pb.open({ 'faults', sample_period = 1 }, c) return s", "set of 1 event.*faults[^\n]*" },
      { "s:reader()", "reader of faults[^\n]*" },
      { "m = pb.map { type = 'hash', key = 'u64', value = 'u64' } return m", "\n[^\n>]*hash[^\n]*" },
      { "l = pb.probe('faults', function() m:add(7, 1) end, c) return l", "\nlink[^\n]*faults[^\n]*" },
      { "l.program", "\n[^\n>]*perf_event[^\n]*" },
      { "l:stats()", "errors = 0[^\n]*" },
      { "c:wait() return m:get(7) == s:values()", "\ntrue" },
      { "s:read()", "%d +faults[^\n]*" },
      { "s:details()", "%d +faults.-" },
      { "s:details()[1]", "name = faults.-" },
      { "pb.perf_event_open('cs', 0, -1):read()", "value = %d.-" },
      { "m:info()", "max_entries.-" },
      { "l.program:info()", "instructions.-" },
      { "pb.cpus()", "\n{ %d[^\n]*" },
      { "pb.attr 'cs'", "config +0x3" },
      { "pb.timer(2, print)", "every 2 s[^\n]*" },
      { "pb.symbols 'kernel'", "\n[^\n>]*kernel[^\n]*" },
      { "pb.list 'page-*'", "page%-faults.-" },
      { "pb.features()", "tracepoints +yes.-" },
      { "pb.stat('cs', os.clock)", "%d +cs.-" },
    } do
      local screen = terminal.enter(step[1], step[2] .. "\n>")
      assert(not screen:find(": 0x%x%x%x%x%x%x"), screen)
    end
  end)

  it("returns to the prompt on Ctrl-C, with its handles intact", function()
    local terminal <close> = open_terminal()
    terminal.enter("r = pb.open { 'dummy', comm = true }:reader():on('comm', print)", "\n>")
    for _, case in ipairs {
      { "pb.run { r }", "interrupt" },
      { "r:poll(600)", "interrupted!.-" },
      { "pb.stat('cs', { command = { 'sleep', '600' } })", "%d +cs.-" },
      { "pb.profile('cpu-clock', { command = { 'sleep', '600' } })", "samples.-" },
      { "pb.spawn { 'sleep', '600' }:wait()", "interrupted!.-" },
    } do
      terminal.enter("print('waiting') return " .. case[1], "\nwaiting[^>]*")
      os.execute("sleep 0.3")
      terminal.expect("C-c", case[2] .. "\n>")
    end
    terminal.enter("r", "reader of dummy[^\n]*\n>")
  end)

  it("shows mistakes and refusals without the library's frames", function()
    local terminal <close> = open_terminal()
    terminal.enter("m = pb.map { type = 'hash', key = 'u32', value = 'u64' }", "\n>")
    for _, step in ipairs {
      { "m:set(1, 'x')", "\nvalue must be an integer, got string" },
      { "m[1]", "\nstdin:1: a map is no table[^\n]*" },
      { "pb.kernel.pid()", "\nk.pid runs only in the kernel[^\n]*" },
      { "pb.stat('cs', os.clock, { bad = 1 })", "\nstdin:1: unknown stat option[^\n]*" },
      { "pb.run { pb.timer(0.01, function() error 'mine' end) }", "\nstdin:1: mine" },
      { "type(select(2, pcall(m.set, m, 1, 'x'))), type(select(2, pcall(pb.map, 1)))", "\nstring%s+string" },
      { "l = pb.probe('nosuch', print)", "\nperfbpf: unknown event 'nosuch'[^\n]*" },
    } do
      terminal.enter(step[1], step[2] .. "\n>")
    end
  end)

  it("is what the command starts, with its globals and Lua's line editing", function()
    local terminal <close> = open_terminal(COMMAND .. " -- sleep 600")
    terminal.enter("k == pb.kernel, target", "\ntrue%s+'sleep 600'\n>")
    terminal.expect("Up Enter", "'sleep 600'\n> k == pb.kernel, target\ntrue%s+'sleep 600'\n>")
    terminal.enter("l = pb.probe('faults', function()", "\n>>")
    terminal.enter("return 1 // (k.cpu() >> 20) end, target)", "\n>")
    terminal.enter("print('waiting') return pb.run { target }", "\nwaiting.*division by zero[^\n]*")
    terminal.expect("C-c", "interrupt\n>")
  end)
end)
