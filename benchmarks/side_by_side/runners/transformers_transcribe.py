"""Files to text with transformers: clip by clip, or in batches of like length."""

import soundfile
import torch
from transformers import Wav2Vec2ForCTC, Wav2Vec2Processor

from side_by_side.meter import Meter
from side_by_side.runners.clips import portions

meter = Meter()
given = meter.settings
processor = Wav2Vec2Processor.from_pretrained(given.model)
model = Wav2Vec2ForCTC.from_pretrained(given.model).to(given.device).eval()
rate = processor.feature_extractor.sampling_rate

for clips in portions(given.data, given.clips):
    sounds = sorted((soundfile.read(clip["audio_filepath"], dtype="float32")[0] for clip in clips), key=len)
    for first in range(0, len(sounds), given.batch):
        batch = processor(sounds[first : first + given.batch], sampling_rate=rate, padding=True, return_tensors="pt")
        with torch.inference_mode():
            processor.batch_decode(model(batch.input_values.to(given.device)).logits.argmax(-1))
    meter.did(sum(clip["duration"] for clip in clips))
