-- The program that Lua's profile is taken on: text statistics, a heap, trees and a little arithmetic.

local text = assert(io.open(arg[1], "rb")):read(200000)

local counts, words = {}, {}
for word in text:gmatch("[%a_][%w_]*") do
  word = word:lower()
  if not counts[word] then words[#words + 1] = word end
  counts[word] = (counts[word] or 0) + 1
end
table.sort(words, function(a, b)
  if counts[a] ~= counts[b] then return counts[a] > counts[b] end
  return a < b
end)
local lines = {}
for rank, word in ipairs(words) do lines[rank] = string.format("%d %s %d", rank, word, counts[word]) end
print(#words, #table.concat(lines, "\n"), #text:gsub("%s+", " "))

local Heap = {}
Heap.__index = Heap

function Heap:push(value)
  local at = #self + 1
  while at > 1 and self[at // 2] > value do
    self[at] = self[at // 2]
    at = at // 2
  end
  self[at] = value
end

function Heap:pop()
  local top, last = self[1], table.remove(self)
  local at, size = 1, #self
  while 2 * at <= size do
    local child = 2 * at
    if child < size and self[child + 1] < self[child] then child = child + 1 end
    if self[child] >= last then break end
    self[at], at = self[child], child
  end
  if size > 0 then self[at] = last end
  return top
end

local heap, digest = setmetatable({}, Heap), 0
for at = 1, 20000 do heap:push(text:byte(at) * 7919 % 10007 + at % 13) end
while #heap > 0 do digest = (digest * 31 + heap:pop()) & 0xffffffff end
print(digest)

local function grow(depth)
  if depth == 0 then return {} end
  return { left = grow(depth - 1), right = grow(depth - 1) }
end

local function leaves(tree)
  return tree.left and leaves(tree.left) + leaves(tree.right) or 1
end

for _ = 1, 4 do print(leaves(grow(12))) end

local function integral(f, from, to, steps)
  local width, sum = (to - from) / steps, 0.0
  for step = 0, steps - 1 do sum = sum + f(from + (step + 0.5) * width) end
  return sum * width
end

print(string.format("%.6f", integral(function(x) return math.sqrt(1 - x * x) end, -1, 1, 100000)))
