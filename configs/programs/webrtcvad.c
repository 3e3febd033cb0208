// Finds the speech in synthetic audio with WebRTC's detector, at every sample rate, and takes its spectra.

#include "program.h"
#include "webrtc/common_audio/signal_processing/include/real_fft.h"
#include "webrtc/common_audio/signal_processing/include/signal_processing_library.h"
#include "webrtc/common_audio/vad/include/webrtc_vad.h"

enum { SAMPLES = 240000, FFT_ORDER = 8, FFT_SIZE = 1 << FFT_ORDER };

static int16_t audio[SAMPLES];

// Pauses of noise, and vowels: pulses at the pitch of a voice, through a resonator.
static void synthesize(void) {
  for (int at = 0, last = 0, before = 0; at < SAMPLES;) {
    int end = at + between(2000, 12000), period = between(60, 180), tuning = between(380, 480);
    int loudness = chance(55) ? between(500, 4000) : 0, noise = between(2, 30);
    for (int phase = 0; at < end && at < SAMPLES; ++at) {
      int sample = (tuning * last - 236 * before) / 256 + between(-noise, noise);
      if (++phase == period)
        phase = 0, sample += loudness;
      before = last;
      audio[at] = last = sample;
    }
  }
}

static void detect(int rate, int milliseconds, int mode) {
  VadInst *detector;
  CHECK(!WebRtcVad_Create(&detector) && !WebRtcVad_Init(detector) && !WebRtcVad_set_mode(detector, mode));
  size_t voiced = 0;
  for (int at = 0, length = rate / 1000 * milliseconds; at + length <= SAMPLES; at += length) {
    int speech = WebRtcVad_Process(detector, rate, audio + at, length);
    CHECK(speech >= 0);
    sum_number(speech);
    voiced += speech;
  }
  report("frames of speech", voiced);
  WebRtcVad_Free(detector);
}

static void take_spectra(void) {
  struct RealFFT *transform = WebRtcSpl_CreateRealFFT(FFT_ORDER);
  int16_t spectrum[FFT_SIZE + 2], restored[FFT_SIZE];
  size_t frames = 0;
  for (int at = 0; at + FFT_SIZE <= SAMPLES; at += 8 * FFT_SIZE, ++frames) {
    CHECK(!WebRtcSpl_RealForwardFFT(transform, audio + at, spectrum));
    CHECK(WebRtcSpl_RealInverseFFT(transform, spectrum, restored) >= 0);
    sum_bytes(restored, sizeof restored);
  }
  report("spectra", frames);
  WebRtcSpl_FreeRealFFT(transform);
}

int main(int count, char **arguments) {
  start(count, arguments);
  synthesize();
  detect(8000, 20, 3);
  detect(16000, 10, 2);
  detect(32000, 30, 1);
  detect(48000, 10, 0);
  take_spectra();
}
