-- pb.funcstat on what real programs import from libc, one function at a time. PERFBPF_IMPORTS says on how
-- many of each program's; the ones that are known to be awkward come first.
local needs = require "spec.support.needs"
local returning = require "spec.support.returning"
local sites = require "perfbpf.event.sites"
local support = require "spec.support"

local COUNT = math.tointeger(os.getenv("PERFBPF_IMPORTS")) or 5
local AWKWARD = { "jmp", "^dl", "fork", "^execve", "^_*exit", "^__libc_start_main", "^popen", "^sig" }

local COMMANDS = {
  { "bash", "-c", [[f() { return 3; }; f; echo $? $(echo a | tr a b); trap 'echo t' USR1; kill -USR1 $$
    (exit 4); echo $? {1..3}; enable -f libz.so.1 none 2>/dev/null; read -r x <<<y; echo "$x"; exit 5]] },
  { "lua5.4", "-e", [[print(pcall(error, "x")) print(coroutine.wrap(function() coroutine.yield(1) end)())
    print(package.loadlib("libz.so.1", "zlibVersion") ~= nil, io.popen("echo p"):read(), os.execute("exit 2"))
    print(("%5.1f"):format(tonumber("1e2")), os.date("!%Y", 0), ("ab"):rep(99):find("c")) os.exit(5)]] },
}

local function imports_of(program, libc)
  local names, rank, exports = {}, {}, support.shell("nm -D --defined-only " .. libc)
  for name in support.shell(("nm -D -u $(command -v %s)"):format(program)):gmatch("U ([%w_]+)@GLIBC") do
    names[#names + 1], rank[name] = exports:find(" " .. name .. "@") and name or nil, #AWKWARD + 1
    for index = #AWKWARD, 1, -1 do
      rank[name] = name:find(AWKWARD[index]) and index or rank[name]
    end
  end
  table.sort(names, function(a, b) return rank[a] < rank[b] or rank[a] == rank[b] and a < b end)
  return names
end

describe("pb.funcstat on a function that is imported from libc", function()
  for _, command in ipairs(COMMANDS) do
    it(("is refused, or leaves %s working"):format(command[1]), function()
      returning.needs_probes()
      needs.program(command[1])
      needs.program("nm")
      -- With a copy of libc, a fault harms no other process.
      local directory <close> = support.directory()
      local libc = directory.path .. "/libc.so.6"
      support.shell(("cp %s %s"):format(assert(sites.parse("uprobe:libc:malloc")).probe.path, libc))
      local with_copy = { "env", "LD_LIBRARY_PATH=" .. directory.path, table.unpack(command) }
      local names, measured, called = imports_of(command[1], libc), 0, 0
      for index = 1, math.min(COUNT, #names) do
        local result, refusal = returning.unharmed(libc .. ":" .. names[index], with_copy)
        assert(result or refusal:find("would break the program") or refusal:find("IFUNC"), refusal)
        measured = measured + (result and 1 or 0)
        called = called + (result and result.calls + result.unfinished > 0 and 1 or 0)
      end
      if os.getenv("PERFBPF_IMPORTS") then
        print(("\n%s: %d of %d imports measured, %d of them called"):format(command[1], measured,
          math.min(COUNT, #names), called))
      end
      assert.is_true(called > 0)
    end)
  end
end)
