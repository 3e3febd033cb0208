// Runs a Lua script of several small programs, which find generated input in the global `text`.

#include "lauxlib.h"
#include "lualib.h"
#include "program.h"

// Compression, edit distances, records, particles and a search.
static const char odd_script[] = R"lua(
  local function lzw(input)
    local codes, known, output, prefix = {}, 256, {}, ""
    for byte = 0, 255 do codes[string.char(byte)] = byte end
    for at = 1, #input do
      local letter = input:sub(at, at)
      if codes[prefix .. letter] then
        prefix = prefix .. letter
      else
        output[#output + 1] = codes[prefix]
        codes[prefix .. letter], known, prefix = known, known + 1, letter
      end
    end
    return output
  end
  report("codes", table.concat(lzw(text:sub(1, 12000)), " "))

  local function distance(a, b)
    local above = {}
    for column = 0, #b do above[column] = column end
    for row = 1, #a do
      local current, letter = { [0] = row }, a:byte(row)
      for column = 1, #b do
        local change = above[column - 1] + (letter == b:byte(column) and 0 or 1)
        current[column] = math.min(change, above[column] + 1, current[column - 1] + 1)
      end
      above = current
    end
    return above[#b]
  end

  local records, previous = {}, ""
  for line in text:gmatch("[^\n]+") do
    local indent, rest = line:match("^(%s*)(.*)$")
    local record = { indent = #indent, text = rest:upper(), marks = select(2, rest:gsub("%p", "")) }
    if #records < 5 then record.distance = distance(previous:sub(1, 80), line:sub(1, 80)) end
    records[#records + 1], previous = record, line
  end
  table.sort(records, function(a, b) return a.text < b.text end)
  local rows = {}
  for _, record in ipairs(records) do
    rows[#rows + 1] = ("%q,%d,%d,%s"):format(record.text, record.indent, record.marks, record.distance)
  end
  report("rows", table.concat(rows, ";"))

  local Particle = {}
  Particle.__index = Particle

  function Particle:attract(other)
    local dx, dy = other.x - self.x, other.y - self.y
    local force = 0.001 / (dx * dx + dy * dy + 0.1)
    self.vx, self.vy = self.vx + force * dx, self.vy + force * dy
  end

  local particles = {}
  for number = 1, 20 do
    local x = text:byte(number) / 25
    particles[number] = setmetatable({ x = x, y = number / 7, vx = 0.0, vy = 0.0 }, Particle)
  end
  for _ = 1, 40 do
    for _, one in ipairs(particles) do
      for other = 1, #particles do one:attract(particles[other]) end
      one.x, one.y = one.x + one.vx, one.y + one.vy
    end
  end
  print(string.format("%.6f %.6f", particles[1].x, particles[20].y))

  local function queens(size, row, columns, rising, falling)
    if row == size then return 1 end
    local found, free = 0, ~(columns | rising | falling) & ((1 << size) - 1)
    while free ~= 0 do
      local bit = free & -free
      found = found + queens(size, row + 1, columns | bit, (rising | bit) << 1, (falling | bit) >> 1)
      free = free ~ bit
    end
    return found
  end
  print(queens(9, 0, 0, 0, 0))
)lua";

// Statistics of text, a heap, trees and a little arithmetic.
static const char even_script[] = R"lua(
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
  report("ranks", table.concat(lines, "\n"))
  report("squeezed", text:gsub("%s+", " "))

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
  for at = 1, 5000 do heap:push(text:byte(at) * 7919 % 10007 + at % 13) end
  while #heap > 0 do digest = (digest * 31 + heap:pop()) & 0xffffffff end
  print(digest)

  local function grow(depth)
    if depth == 0 then return {} end
    return { left = grow(depth - 1), right = grow(depth - 1) }
  end

  local function leaves(tree)
    return tree.left and leaves(tree.left) + leaves(tree.right) or 1
  end

  for _ = 1, 2 do print(leaves(grow(12))) end

  local function integral(f, from, to, steps)
    local width, sum = (to - from) / steps, 0.0
    for step = 0, steps - 1 do sum = sum + f(from + (step + 0.5) * width) end
    return sum * width
  end

  print(string.format("%.6f", integral(function(x) return math.sqrt(1 - x * x) end, -1, 1, 30000)))
)lua";

static int report_string(lua_State *state) {
  size_t size;
  const char *string = luaL_checklstring(state, 2, &size);
  sum_bytes(string, size);
  report(luaL_checkstring(state, 1), size);
  return 0;
}

int main(int count, char **arguments) {
  unsigned long seed = start(count, arguments);
  Text text = new_text(1 << 17);
  for (uint32_t id = 0; text.size < 60000; ++id) {
    put_sentence(&text);
    put_log_line(&text);
    put_order(&text, id);
  }
  lua_State *state = luaL_newstate();
  lua_pushboolean(state, true);
  lua_setfield(state, LUA_REGISTRYINDEX, "LUA_NOENV");
  luaL_openlibs(state);
  lua_register(state, "report", report_string);
  lua_pushlstring(state, text.data, text.size);
  lua_setglobal(state, "text");
  if (luaL_dostring(state, seed % 2 ? odd_script : even_script))
    fail(__LINE__, lua_tostring(state, -1));
  lua_close(state);
}
