-- Test results as lines of text, so that runs in other processes and in guests can be added up.
local results = {}

local COLUMNS = { "status", "seconds", "file", "name", "needs", "message" }
local MARK, END = "result:", "end of results"

--- The line of a result. `status` is "started", "passed", "failed" or "skipped".
function results.encode(result)
  local cells = { MARK }
  for _, column in ipairs(COLUMNS) do
    cells[#cells + 1] = tostring(result[column] or ""):gsub("[^ -$&-~]", function(byte)
      return ("%%%02x"):format(byte:byte())
    end)
  end
  return table.concat(cells, "\t") .. "\n"
end

local function append(line)
  local path = os.getenv("PERFBPF_RESULTS")
  if path then
    local stream <close> = assert(io.open(path, "a"))
    stream:write(line)
  end
end

--- Appends a result to the file that PERFBPF_RESULTS names, if any.
function results.save(result)
  append(results.encode(result))
end

--- Marks that file as whole.
function results.save_end()
  append(END .. "\n")
end

local function decode(line)
  local result, index = {}, 0
  for cell in line:gsub("\r", ""):gmatch("\t([^\t]*)") do
    index = index + 1
    result[COLUMNS[index] or "rest"] = cell:gsub("%%(%x%x)", function(code)
      return string.char(tonumber(code, 16))
    end)
  end
  return result
end

function results.key(result)
  return result.file .. ": " .. result.name
end

--- The results in a file, among any other text. A test that started and never ended has failed.
--- Also tells whether the file is marked as whole.
function results.read(path)
  local list, is_whole = {}, false
  for line in io.lines(path) do
    is_whole = line == END
    if line:sub(1, #MARK + 1) == MARK .. "\t" then
      local result, last = decode(line), list[#list]
      local ends_last = last and last.running and results.key(last) == results.key(result)
      if result.status == "started" then
        result.running, result.status = true, "failed"
        result.message = "crashed, or was stopped at the time limit"
      end
      list[#list + (ends_last and 0 or 1)] = result
    end
  end
  return list, is_whole
end

--- "N passed, N failed, N skipped", and whether that is a success.
function results.tally(list)
  local counts = { passed = 0, failed = 0, skipped = 0 }
  for _, result in ipairs(list) do
    counts[result.status] = counts[result.status] + 1
  end
  local text = ("%d passed, %d failed, %d skipped")
    :format(counts.passed, counts.failed, counts.skipped)
  return text, counts.failed == 0 and #list > 0
end

--- Prints why tests were skipped, then each failure.
function results.explain(list)
  local counts, reasons = {}, {}
  for _, result in ipairs(list) do
    if result.status == "skipped" then
      reasons[#reasons + 1] = not counts[result.message] and result.message or nil
      counts[result.message] = (counts[result.message] or 0) + 1
    end
  end
  table.sort(reasons)
  for _, reason in ipairs(reasons) do
    print(("skipped %3d: %s"):format(counts[reason], reason))
  end
  for _, result in ipairs(list) do
    if result.status == "failed" then
      print(("\nFAILED %s\n%s\n"):format(results.key(result), result.message))
    end
  end
end

local HARDWARE = { "hardware counters", "the kprobe PMU", "a kernel that allows fentry" }

--- Whether a test asked for what only some machines and guests have.
function results.is_hardware_test(result)
  for _, need in ipairs(HARDWARE) do
    if ("; " .. result.needs):find("; " .. need, 1, true) then
      return true
    end
  end
  return false
end

return results
