"""The words by which tags and speakers' labels are told from speech. All are in lower case."""

from __future__ import annotations


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Sounds and manners that transcribers and captions name: English first, then the commonest of other languages.
EVENTS = _words(
    """
    applause applauding applauds background bang banging barking barks beep beeping beeps bleep breath breathes
    breathing buzzes buzzing cheering cheers chirping chuckle chuckles chuckling clapping claps clears click clicking
    clicks cough coughing coughs creaking creaks cries crying disfluency exhales explosion filler footsteps gasp
    gasping gasps giggle giggles giggling groan groaning groans grunting grunts gunshot gunshots hesitation honking
    honks hums humming inhales knocking knocks laugh laughing laughs laughter lipsmack moaning moans music noise noises
    panting pause ringing rings rumbling rustling scoffs screaming screams shouting shouts sigh sighing sighs sil
    silence singing sings slams smack sneeze sneezes sneezing sniff sniffles sniffs snoring snorts sobbing sobs
    stammers static stutters thud whimpers whispering whispers whistles whistling yawn yawning yawns yelling yells
    applaus beifall gelächter geräusch geräusche husten hustet lachen lacht musik räuspern seufzt stille
    applaudissements bruit musique rire rires rit soupir soupire toux
    aplausos música ríe risa risas ruido silencio suspira suspiro tos risos ruído tosse
    applausi musica ride risata risate rumore sospira gelach hoest muziek ruis zucht
    hluk hudba kašel potlesk smích šum muzyka oklaski śmiech skratt skrattar latter naurua nevetés taps
    alkış alkışlar gülüşmeler güler gürültü kahkaha müzik tertawa cười γέλια μουσική χειροκρότημα
    аплодисменты вздох вздыхает кашель музыка пауза смеется смеётся смех шум музика оплески сміх
    تصفيق ضحك ضوضاء موسيقى تشویق خنده سرفه موسیقی מוזיקה צחוק तालियाँ संगीत हँसी हंसी ดนตรี หัวเราะ เสียงหัวเราะ
    笑 笑い 笑い声 笑声 笑聲 咳 咳嗽 拍手 掌声 掌聲 音楽 音乐 音樂 噪音 雑音 叹气 ため息 박수 웃음 음악 기침 잡음
    """
)
# Speech that is not written down.
UNTRANSCRIBED = _words(
    """
    crosstalk foreign inaudible indiscernible indistinct mumbles mumbling speaking spn unclear unintelligible unk xxx
    unverständlich incompréhensible ininteligible inaudível incomprensibile onverstaanbaar nesrozumitelné
    niezrozumiałe anlaşılmıyor неразборчиво نامفهوم 听不清 聞き取り不能
    """
)
# Words that a sentence has and a tag lacks: "(he laughs)" and "(no noise)" are spoken.
SENTENCE_WORDS = _words(
    """
    a an the i you he she it we they my your our their this that which who what is are was were be had has have
    not no or but if as for like so too such
    der die das ein eine er sie es ich nicht oder le la les un une il elle je pas ou el los las una
    """
)
ROLES = _words("announcer caller host interviewee interviewer moderator narrator speaker spk")
# They stand before a colon as a name does, but are read out.
HEADINGS = _words(
    """
    act answer attention book breaking caution chapter danger error example important lesson note notice part ps
    question reminder rule scene section step tip update warning
    """
)
