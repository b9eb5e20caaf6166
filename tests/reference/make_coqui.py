"""Runs coqui-tts 0.28.0 and writes outputs/coqui. See README.md."""

import numpy as np
import torch
from inputs import OUTPUTS, babble, randomize, write_json
from trainer.io import save_model
from trainer.torch import NoamLR
from TTS.config import BaseAudioConfig
from TTS.tts.configs.glow_tts_config import GlowTTSConfig
from TTS.tts.configs.shared_configs import CharactersConfig
from TTS.tts.models.glow_tts import GlowTTS
from TTS.tts.utils.text import cleaners
from TTS.tts.utils.text.tokenizer import TTSTokenizer
from TTS.utils.audio import AudioProcessor
from TTS.utils.audio.numpy_transforms import db_to_amp, mel_to_spec
from TTS.utils.radam import RAdam
from TTS.vocoder.configs import HifiganConfig
from TTS.vocoder.models.gan import GAN

OUT = OUTPUTS / "coqui"
MELS = 12
PERSIAN = [
    "کشتی امروز دیر رسید.",
    "نان، پنیر و گردو خریدم؛ تو چه خریدی؟",
    "قایق غرق نشد!",
    "بچه‌ها به مدرسه می‌روند",
    "او گفت: «فردا برگرد»…",
    "ساعت 9:45 با ۱۲ نفر و ٧ اسب",
    "طول آن 2.75 متر است",
    "يك كيف كوچك",
    "این ferry (خیلی) بزرگ است",
    "ژاله   چای - و شیر - آورد",
]
ENGLISH = [
    "The ferry leaves at seven, doesn't it?",
    'Mrs. Hale said: "Mind the well-lit step"; nobody did.',
    "Dr. Finch paid $12.50 and got 3 jugs on the 22nd!",
    "Café crème & a naïve (old) ferry… #6",
]
UNCLEAN = [
    *ENGLISH,
    "  Two\nLINES,\tand   <spaces> [here]  ",
    "Built in 1987, sold in 2004 for £12,500 at 9:45 pm",
    "Capt. Roy Jr. of Tide Co. sailed 2.75 miles at 12:00",
    "Cafe\u0301 with a separate accent",
    PERSIAN[1],
]
PERSIAN_VOICE = {
    "use_phonemes": True,
    "phonemizer": "espeak",
    "phoneme_language": "fa",
    "text_cleaner": "basic_cleaners",
    "characters": {
        "characters_class": "TTS.tts.utils.text.characters.IPAPhonemes",
        "pad": "<PAD>",
        "eos": "<EOS>",
        "bos": "<BOS>",
        "blank": "<BLNK>",
        "characters": "unused",
        "phonemes": "zyxwvutsrqponmlkjihfedba1ʒʔʃɹɡɑəɛɪʊðˈˌː",
        "punctuations": "؟؛، .,:;!?-",
        "is_unique": True,
        "is_sorted": True,
    },
}
AUDIO = {
    "usual": {"sample_rate": 22050, "num_mels": 40, "fft_size": 512, "win_length": 512, "hop_length": 128},
    "natural_log": {
        "sample_rate": 22050,
        "num_mels": 40,
        "fft_size": 512,
        "win_length": 400,
        "hop_length": 128,
        "preemphasis": 0.97,
        "log_func": "np.log",
        "spec_gain": 1,
        "signal_norm": False,
        "mel_fmin": 50.0,
        "mel_fmax": 8000.0,
    },
}
ATTENTION = {"kernel_size": 3, "dropout_p": 0.1, "num_layers": 2, "num_heads": 2, "hidden_channels_ffn": 12}
SMALL = {
    "hidden_channels_enc": 8,
    "hidden_channels_dec": 6,
    "hidden_channels_dp": 6,
    "out_channels": MELS,
    "num_flow_blocks_dec": 2,
    "num_block_layers": 2,
    "kernel_size_dec": 3,
    "encoder_params": ATTENTION,
    "inference_noise_scale": 0.0,
    "test_sentences": [],
}
SEVERAL_SPEAKERS = {
    "use_speaker_embedding": True,
    "speakers_file": str(OUT / "glow_tiny_multi/speakers.pth"),
    "mean_only": False,
    "encoder_params": ATTENTION | {"rel_attn_window_size": 4},
    "sigmoid_scale": True,
    "dilation_rate": 2,
    "add_blank": True,
    "length_scale": 1.2,
}
SPEAKERS = {"darya": 0, "kian": 1, "roya": 2}


def voice_config(settings):
    characters = settings["characters"] and CharactersConfig(**settings["characters"])
    return GlowTTSConfig(**settings | {"characters": characters}, audio=BaseAudioConfig(num_mels=MELS))


def write_audio():
    """The clip has faint noise at both ends, for trimming to remove."""
    quiet = np.random.default_rng(0).integers(-3, 4, 2000).astype(np.int16)
    clip = np.concatenate([quiet, babble(6000, 22050, seed=2), quiet])
    whole, arrays = clip / 32768, {"wav_int16": clip}
    for name, settings in AUDIO.items():
        config = BaseAudioConfig(**settings, do_trim_silence=True, trim_db=45)
        processor = AudioProcessor(config)
        trimmed = processor.trim_silence(whole)
        mel = processor.melspectrogram(trimmed)
        decibels = processor.denormalize(mel)
        amplitudes = db_to_amp(x=decibels, gain=processor.spec_gain, base=processor.base)
        np.random.seed(0)
        found = {
            "trimmed": trimmed,
            "mel_basis": processor.mel_basis,
            "mel": mel,
            "mel_denormalised": decibels,
            "magnitude_from_mel": mel_to_spec(mel=amplitudes, mel_basis=processor.mel_basis),
            "griffin_lim": processor.inv_melspectrogram(mel),
        }
        arrays |= {f"{name}_{key}": value.astype(np.float32) for key, value in found.items()}
        arrays[f"{name}_config_json"] = config.to_json()
    np.savez_compressed(OUT / "audio.npz", **arrays)


def tokenize(settings, texts):
    """The language is passed as a dataset passes its own. Without one, Coqui expands no abbreviations."""
    cases = [{"text": text} for text in texts]
    forms = {"ids": {}, "ids_add_blank": {"add_blank": True}, "ids_eos_bos": {"enable_eos_bos_chars": True}}
    forms["ids_add_blank_eos_bos"] = forms["ids_add_blank"] | forms["ids_eos_bos"]
    for form, changes in forms.items():
        tokenizer, _ = TTSTokenizer.init_from_config(voice_config(settings | changes))
        for case in cases if form == "ids" else cases[:2]:
            tokenizer.not_found_characters = type(tokenizer.not_found_characters)()
            case[form] = tokenizer.text_to_ids(case["text"], language=settings["phoneme_language"])
            case["dropped"] = sorted(tokenizer.not_found_characters)
            case["symbols"] = tokenizer.text_cleaner(case["text"])
            if tokenizer.use_phonemes:
                case["symbols"] = tokenizer.phonemizer.phonemize(case["symbols"], separator="")
    return {"config": settings, "vocab": tokenizer.characters.vocab, "cases": cases}


def write_tokens():
    english = PERSIAN_VOICE | {"phoneme_language": "en-us"}
    default_phonemes = english | {"characters": None, "text_cleaner": "phoneme_cleaners"}
    default_letters = english | {"characters": None, "text_cleaner": "english_cleaners", "use_phonemes": False}
    sets = [tokenize(PERSIAN_VOICE, PERSIAN)]
    sets += [tokenize(settings, ENGLISH) for settings in (english, default_phonemes, default_letters)]
    names = ("basic", "transliteration", "english", "phoneme", "multilingual", "multilingual_phoneme", "no")
    cleaned = {
        f"{name}_cleaners": [(text, getattr(cleaners, f"{name}_cleaners")(text)) for text in UNCLEAN] for name in names
    }
    write_json(OUT / "tokens.json", {"sets": sets, "cleaners": cleaned})


def save(config, model, folder, suffix=""):
    config.save_json(folder / f"config{suffix}.json")
    save_model(config, model, folder / f"model{suffix}.pth", current_step=0, epoch=0)


def save_with_older_names(folder):
    """Up to 0.20.2, Coqui stored weight norm under the names of torch.nn.utils.weight_norm."""
    checkpoint = torch.load(folder / "model.pth")
    weights = {}
    for name, tensor in checkpoint["model"].items():
        name = name.replace("parametrizations.weight.original0", "weight_g")
        weights[name.replace("parametrizations.weight.original1", "weight_v")] = tensor
    torch.save(checkpoint | {"model": weights}, folder / "model_legacy.pth")


@torch.no_grad()
def speak(model, text, speaker):
    ids = torch.tensor([model.tokenizer.text_to_ids(text)])
    lengths = torch.tensor([ids.shape[1]])
    extra = {"x_lengths": lengths, "d_vectors": None, "speaker_ids": None}
    arrays = {"text": text, "ids": ids[0]}
    if model.speaker_manager:
        extra["speaker_ids"] = torch.tensor([SPEAKERS[speaker]])
        arrays |= {"speaker": speaker, "speaker_id": SPEAKERS[speaker]}
    mean, log_scale, log_durations, _ = model.encoder(ids, lengths, g=model._get_speaker_conditioning(extra, "emb_g"))
    spoken = model.inference(ids, extra)
    return arrays | {
        "enc_mean": mean[0],
        "enc_log_scale": log_scale[0],
        "log_durations": log_durations[0, 0],
        "durations": spoken["alignments"][0].sum(0).long(),
        "mel": spoken["model_outputs"][0].T,
    }


def training_step(model):
    """A padded batch of two with odd lengths, without dropout."""
    id_lengths, mel_lengths = torch.tensor([11, 7]), torch.tensor([37, 23])
    ids, mel = torch.randint(4, 40, (2, 11)), torch.randn(2, 37, MELS)
    ids[1, 7:], mel[1, 23:] = 0, 0
    arrays = {"ids": ids, "id_lengths": id_lengths, "mel": mel.mT, "mel_lengths": mel_lengths}
    if model.speaker_manager:
        arrays["speaker_ids"] = torch.tensor([2, 0])
    out = model(ids, id_lengths, mel, mel_lengths, {"d_vectors": None, "speaker_ids": arrays.get("speaker_ids")})
    losses = model.get_criterion()(
        *(out[key] for key in ("z", "y_mean", "y_log_scale", "logdet")),
        mel_lengths,
        out["durations_log"],
        out["total_durations_log"],
        id_lengths,
    )
    losses["loss"].backward()
    arrays |= {"z": out["z"].mT, "logdet": out["logdet"], "alignment": out["alignments"].mT}
    arrays |= {"log_mle": losses["log_mle"], "loss_dur": losses["loss_dur"]}
    arrays["grad_embedding"] = model.encoder.emb.weight.grad
    arrays["grad_norm"] = torch.nn.utils.get_total_norm([weight.grad for weight in model.parameters()])
    return {key: value.detach() for key, value in arrays.items()}


def write_voice(name, settings):
    torch.manual_seed(0)
    folder = OUT / name
    folder.mkdir(exist_ok=True)
    if "speakers_file" in settings:
        torch.save(SPEAKERS, settings["speakers_file"])
    model = GlowTTS(voice_config(PERSIAN_VOICE | SMALL | settings)).eval()
    # The flows' channel mixing starts as a random rotation, and has to stay invertible.
    mixing = {
        key: tensor for key, tensor in model.state_dict().items() if key.startswith("decoder") and tensor.ndim == 2
    }
    randomize(((key, tensor) for key, tensor in model.state_dict().items() if key not in mixing), gain=0.6)
    for matrix in mixing.values():
        matrix += 0.1 * torch.randn_like(matrix)
    model.encoder.duration_predictor.proj.bias.data += 1
    if "speakers_file" in settings:
        model.config.speakers_file = "/gone/run/speakers.pth"  # as in a run that was copied from another machine
        model.config.speakers = []
    save(model.config, model, folder)
    parts = {
        "infer0": speak(model, PERSIAN[0], "roya"),
        "infer1": speak(model, PERSIAN[2], "kian"),
        "train": training_step(model),
    }
    arrays = {f"{part}_{key}": value for part, found in parts.items() for key, value in found.items()}
    np.savez_compressed(folder / "expected.npz", **arrays)


@torch.no_grad()
def write_vocoders():
    torch.manual_seed(0)
    folder = OUT / "hifigan_tiny"
    folder.mkdir(exist_ok=True)
    mel = torch.randn(1, MELS, 7)
    arrays = {"mel": mel[0]}
    for suffix, kind, dilations in (("", "1", [1, 3, 5]), ("_type2", "2", [1, 3])):
        generator = {
            "upsample_factors": [8, 4],
            "upsample_kernel_sizes": [16, 8],
            "upsample_initial_channel": 12,
            "resblock_kernel_sizes": [3, 5],
            "resblock_dilation_sizes": [dilations, dilations],
            "resblock_type": kind,
        }
        config = HifiganConfig(audio=BaseAudioConfig(num_mels=MELS, hop_length=32), generator_model_params=generator)
        model = GAN(config).eval()
        del model.model_d  # 280 MB, and of a fixed size
        randomize(model.state_dict().items())
        save(config, model, folder, suffix)
        arrays |= {f"wav_forward{suffix}": model(mel)[0, 0], f"wav_inference{suffix}": model.inference(mel)[0, 0]}
    np.savez_compressed(folder / "expected.npz", **arrays)


def write_optimization():
    noam = []
    for rate, warmup in ((1e-3, 400), (0.02, 10), (5e-5, 1)):
        optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=rate)
        scheduler, rates = NoamLR(optimizer, warmup_steps=warmup), {}
        for count in range(1001):
            if count in (0, 1, 2, 9, 10, 11, 398, 399, 400, 1000):
                rates[count] = optimizer.param_groups[0]["lr"]
            optimizer.step()
            scheduler.step()
        noam.append({"lr": rate, "warmup_steps": warmup, "lr_after_n_steps": rates})

    settings, start = {"lr": 0.04, "betas": (0.85, 0.99), "weight_decay": 0.05, "eps": 1e-8}, [0.7, -1.3, 2.1]
    point, path = torch.tensor(start, requires_grad=True), []
    optimizer = RAdam([point], **settings)
    for _ in range(20):
        optimizer.zero_grad()
        (point.square() * torch.tensor([1, 2, 3])).sum().backward()
        optimizer.step()
        path.append(point.tolist())
    write_json(OUT / "schedulers.json", {"noam": noam, "radam": settings | {"start": start, "p_after_each_step": path}})


if __name__ == "__main__":
    OUT.mkdir(parents=True, exist_ok=True)
    write_audio()
    write_tokens()
    write_voice("glow_tiny", {})
    write_voice("glow_tiny_multi", SEVERAL_SPEAKERS)
    write_vocoders()
    save_with_older_names(OUT / "glow_tiny")
    save_with_older_names(OUT / "hifigan_tiny")
    write_optimization()
