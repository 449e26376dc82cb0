/* The effect of examples/export/tone.py in C, and a host for both. */
#include <ladspa.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct Filter {
    void (*tune)(struct Filter *, double cutoff, double drive);
    void (*process)(struct Filter *, float *samples, unsigned long count);
    double weight, level;
} Filter;

typedef struct {
    double rate;
    Filter filters[3];
    float *ports[4];
} Tone;

static void tune_low(Filter *self, double cutoff, double drive) { self->weight = 1 - exp(-2 * M_PI * cutoff); }
static void tune_rumble(Filter *self, double cutoff, double drive) { tune_low(self, cutoff / 100, drive); }
static void tune_drive(Filter *self, double cutoff, double drive) { self->weight = drive; }

static void low_pass(Filter *self, float *samples, unsigned long count) {
    double level = self->level, weight = self->weight;
    for (unsigned long i = 0; i < count; i++) samples[i] = level += weight * (samples[i] - level);
    self->level = level;
}

static void rumble(Filter *self, float *samples, unsigned long count) {
    double level = self->level, weight = self->weight;
    for (unsigned long i = 0; i < count; i++) level += weight * (samples[i] - level), samples[i] -= level;
    self->level = level;
}

static void overdrive(Filter *self, float *samples, unsigned long count) {
    double gain = self->weight;
    for (unsigned long i = 0; i < count; i++) samples[i] = gain * samples[i] / (1 + fabs(gain * samples[i]));
}

static void *instantiate(const LADSPA_Descriptor *descriptor, unsigned long rate) {
    Tone *self = malloc(sizeof *self);
    *self = (Tone){rate, {{tune_rumble, rumble}, {tune_drive, overdrive}, {tune_low, low_pass}}};
    return self;
}

static void connect_port(void *self, unsigned long port, float *memory) { ((Tone *)self)->ports[port] = memory; }

static void run(void *handle, unsigned long count) {
    Tone *self = handle;
    float *source = self->ports[2], *samples = self->ports[3];
    memmove(samples, source, count * sizeof *samples);
    for (Filter *each = self->filters; each < self->filters + 3; each++)
        each->tune(each, *self->ports[0] / self->rate, *self->ports[1]), each->process(each, samples, count);
}

const LADSPA_Descriptor *ladspa_descriptor(unsigned long index) {
    static const LADSPA_Descriptor tone = {.instantiate = instantiate, .connect_port = connect_port, .run = run, .cleanup = free};
    return &tone;
}

/* Gives the last sample. */
float play(LADSPA_Descriptor_Function find, unsigned long block, unsigned long total) {
    static float input[4096], output[4096], cutoff = 2000, drive = 4;
    float *ports[] = {&cutoff, &drive, input, output};
    const LADSPA_Descriptor *effect = find(0);
    void *instance = effect->instantiate(effect, 48000);
    for (unsigned long i = 0; i < block; i++) input[i] = (float)(i * 37 % 101) / 101 - 0.5f;
    for (unsigned long i = 0; i < 4; i++) effect->connect_port(instance, i, ports[i]);
    for (unsigned long done = 0; done < total; done += block) effect->run(instance, block);
    effect->cleanup(instance);
    return output[block - 1];
}
