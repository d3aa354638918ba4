-- Follows each investigation of docs/investigations.md. Its answer must be both in the output that the page
-- shows, and in what the page's commands print here.
local needs = require "spec.support.needs"
local pages = require "spec.support.pages"
local support = require "spec.support"

local PAGE = "docs/investigations.md"
local SECONDS = 120
local END_OF_BLOCK = "=== end of a block ==="

--- The page's introduction, then each section: a list of steps { commands, shown }, with a `heading`.
local function read_sections()
  local sections, section_at = { {} }, {}
  for line in io.lines(PAGE) do
    if line:find("^## ") then
      sections[#sections + 1] = { heading = line:sub(4) }
    end
    section_at[#section_at + 1] = sections[#sections]
  end
  for _, block in ipairs(pages.blocks(PAGE)) do
    local steps = section_at[block.line]
    if block.language == "sh" then
      steps[#steps + 1] = { commands = block.code, shown = "" }
    elseif block.language == "text" then
      steps[#steps].shown = block.code
    end
  end
  return sections
end

--- Runs the steps in one shell, after the page's preparation. Gives what each of them printed.
local function follow(preparation, steps)
  local scratch <close> = support.directory()
  -- The page keeps the id of its server in $pid, and ends that server only in its last step.
  local script = {
    [[unset pid; trap '[ $? = 0 ] || [ -z "$pid" ] || kill $pid' EXIT]],
    ("PATH=$(cd %s/bin && pwd):$PATH"):format(support.quote(support.BUILD)),
    preparation,
  }
  for _, step in ipairs(steps) do
    script[#script + 1] = step.commands .. "echo " .. END_OF_BLOCK
  end
  local output, status = support.shell(("TMPDIR=%s timeout %d sh -ec %s </dev/null")
    :format(scratch.path, SECONDS, support.quote(table.concat(script, "\n"))))
  assert(status == 0, ("exit status %d:\n%s"):format(status, output))
  local outputs = {}
  for printed in output:gmatch("(.-)" .. END_OF_BLOCK .. "\n") do
    outputs[#outputs + 1] = printed
  end
  return outputs
end

--- The number that the pattern captures, which may have commas.
local function number(output, pattern)
  local digits = assert(output:match(pattern), ("no %q in:\n%s"):format(pattern, output))
  return tonumber((digits:gsub(",", "")))
end

--- An event's two means in a comparison, and the verdict.
local function compared(output, event)
  local rows = assert(output:match("\n" .. event:gsub("%p", "%%%0") .. " [^\n]+(\n[^\n]+\n[^\n]+)"), output)
  local verdict = rows:match("%): ([%a ]+)$") or rows:match("exactly the same$")
  return number(rows, "\n  1 +([%d,.]+)"), number(rows, "\n  2 +([%d,.]+)"), verdict
end

--- The start and the end of a run may each cut through a session.
local function assert_quarter_leaks(begun, ended, output)
  assert(begun > ended and math.abs(begun - ended - begun / 4) <= 2, output)
end

--- Each has `needs`, and `check`, which takes whether there were hardware counters, then each step's output.
local INVESTIGATIONS = {}

INVESTIGATIONS["A slow server"] = {
  needs = function()
    needs.program("redis-server")
    needs.program("redis-cli")
    needs.pmu("uprobe")
  end,
  check = function(_, _, histogram, profile, requests)
    assert.equal(510, number(histogram, "\ncount (%d+);"))
    assert(number(profile, "([%d.]+)%% +%d+  %S+ +keysCommand\n") > 50, profile)
    local get = number(requests, " 500 calls, median +(%d+) us: get user:7")
    assert(number(requests, " 10 calls, median +(%d+) us: keys session:%*") > get, requests)
  end,
}

INVESTIGATIONS["A loop that misses the cache"] = {
  needs = function() needs.program("cc") end,
  check = function(has_counters, profile, counts, memory, comparison)
    local line, name = profile:match("grid%.c:(%d+) +(%S+)")
    assert(name == "sum_by_columns" and (line == "21" or line == "22"), profile)
    assert.matches("variable\n[^\n]+ grid %(grid%)\n", memory)
    if not has_counters then
      assert.matches("<no value> +IPC\n", counts)
      assert.matches("function\n[^\n]+ fill %(grid%)\n", memory)
      support.contains(memory, "samples of page-faults", "page faults stand in for cache misses")
    end
    local by_columns, by_rows = compared(comparison, "page-faults")
    assert.near(by_columns, by_rows, by_columns / 10)
  end,
}

INVESTIGATIONS["A leak"] = {
  needs = function()
    needs.pmu("uprobe")
    local _, status = support.shell("/usr/bin/python3 -c " .. support.quote("import sys, sysconfig; "
      .. "assert sys.version_info[:2] == (3, 11) and sysconfig.get_config_var('WITH_DTRACE')"))
    needs.that(status == 0, "Python 3.11 with its USDT probes, as /usr/bin/python3")
  end,
  check = function(_, _, leaks, streams, lines)
    assert.equal("deflateInit2_", leaks:match("B\n    (%S+)\n"), leaks)
    local begun, ended = number(streams, "deflateInit2_ +(%d+)"), number(streams, "deflateEnd +(%d+)")
    assert_quarter_leaks(begun, ended, streams)
    local opened = number(lines, "\nopen_session +9 +(%d+)")
    local closed = number(lines, "\nclose_session +18 +(%d+)")
    assert_quarter_leaks(opened, closed, lines)
    assert.near(opened - closed, number(lines, "\nserve +25 +(%d+)"), 2)
  end,
}

INVESTIGATIONS["A regression between two builds"] = {
  needs = function()
    needs.program("cc")
    local _, status = support.shell("getconf GNU_LIBC_VERSION && test -r /etc/localtime")
    needs.that(status == 0, "glibc and /etc/localtime")
  end,
  check = function(_, _, comparison, calls, stacks, with_tz)
    local old, new, verdict = compared(comparison, "raw_syscalls:sys_enter")
    assert.same({ 19999, "more" }, { new - old, verdict }, comparison)
    assert.matches("^syscalls:sys_enter_newfstatat ", calls)
    assert.equal(19999, number(calls, "\n/etc/localtime +([%d,]+)"))
    assert(number(stacks, ";main;format_time;[^\n]* (%d+)\n") > 100, stacks)
    assert.equal("exactly the same", select(3, compared(with_tz, "raw_syscalls:sys_enter")), with_tz)
  end,
}

describe(PAGE, function()
  local sections = read_sections()

  for index = 2, #sections do
    local heading, steps = sections[index].heading, sections[index]
    local investigation = assert(INVESTIGATIONS[heading], "no test of " .. heading)

    it(heading .. ": the output that is shown has the answer", function()
      investigation.check(false, table.unpack(support.column(steps, "shown")))
    end)

    it(heading .. ": the commands reach the answer", function()
      needs.bpf()
      needs.tracepoints()
      needs.libdw()
      needs.no_sanitizers()
      needs.real_speed()
      investigation.needs()
      local outputs = follow(sections[1][1].commands, steps)
      investigation.check(needs.has_hardware_counters(), table.unpack(outputs))
    end)
  end
end)
