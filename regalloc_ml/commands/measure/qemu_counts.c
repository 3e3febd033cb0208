// A plugin for qemu-user that counts instructions and data accesses, and writes them as callgrind does.
//
// qemu splits a wide access in ways that differ among its versions, so an instruction counts as one access at most.
// Distributions do not install qemu's header, so this declares the little that it needs.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { NO_REGISTERS = 0, READS_AND_WRITES = 3 };

size_t qemu_plugin_tb_n_insns(const void *block);
void *qemu_plugin_tb_get_insn(const void *block, size_t number);
const char *qemu_plugin_insn_symbol(const void *instruction);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*)(uint64_t, void *));
void qemu_plugin_register_vcpu_tb_exec_cb(void *block, void (*)(unsigned, void *), int flags, void *data);
void qemu_plugin_register_vcpu_mem_cb(void *instruction, void (*)(unsigned, uint32_t, uint64_t, void *), int flags,
                                      int directions, void *data);
void qemu_plugin_register_atexit_cb(uint64_t id, void (*)(uint64_t, void *), void *data);

int qemu_plugin_version = INTERFACE_VERSION;

struct block {
  struct block *next;
  const char *symbol;
  uint64_t runs, size;
  // For each instruction, the last run in which it has accessed memory, and how many such runs there were.
  struct accesses {
    const struct block *block;
    uint64_t last_run, count;
  } instructions[];
};

static struct block *blocks;
static char *folder;

static void on_run(unsigned processor, void *block) { ++((struct block *)block)->runs; }

static void on_access(unsigned processor, uint32_t kind, uint64_t address, void *data) {
  struct accesses *own = data;
  own->count += own->last_run != own->block->runs;
  own->last_run = own->block->runs;
}

// qemu-user translates under a lock.
static void on_translation(uint64_t id, void *translated) {
  size_t size = qemu_plugin_tb_n_insns(translated);
  struct block *block = calloc(1, sizeof *block + size * sizeof *block->instructions);
  if (!block)
    abort();
  block->next = blocks, block->size = size;
  block->symbol = qemu_plugin_insn_symbol(qemu_plugin_tb_get_insn(translated, 0));
  blocks = block;
  qemu_plugin_register_vcpu_tb_exec_cb(translated, on_run, NO_REGISTERS, block);
  for (size_t number = 0; number < size; ++number) {
    block->instructions[number].block = block;
    qemu_plugin_register_vcpu_mem_cb(qemu_plugin_tb_get_insn(translated, number), on_access, NO_REGISTERS,
                                     READS_AND_WRITES, &block->instructions[number]);
  }
}

static void on_end(uint64_t id, void *unused) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%d.out", folder, getpid());
  FILE *file = fopen(path, "w");
  if (!file)
    return;
  fputs("events: Ir Dr\n", file);
  for (const struct block *block = blocks; block; block = block->next) {
    uint64_t accesses = 0;
    for (size_t number = 0; number < block->size; ++number)
      accesses += block->instructions[number].count;
    fprintf(file, "fn=%s\n0 %" PRIu64 " %" PRIu64 "\n", block->symbol ? block->symbol : "???",
            block->runs * block->size, accesses);
  }
  if (fclose(file))
    unlink(path);
}

int qemu_plugin_install(uint64_t id, const void *machine, int count, char **arguments) {
  if (count != 1 || !strchr(arguments[0], '='))
    return 1;
  folder = strdup(strchr(arguments[0], '=') + 1);
  qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
  qemu_plugin_register_atexit_cb(id, on_end, NULL);
  return 0;
}
