-- The order in which every report of pb.funcstat lists threads.

---@param part perfbpf.FunctionCalls
---@return perfbpf.ThreadCalls[] threads the longest in the function first
return function(part)
  local threads = {}
  for _, thread in pairs(part.threads) do
    threads[#threads + 1] = thread
  end
  table.sort(threads, function(a, b)
    return a.wall_time > b.wall_time or a.wall_time == b.wall_time and a.tid < b.tid
  end)
  return threads
end
