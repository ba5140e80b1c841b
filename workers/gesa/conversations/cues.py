"""Phrases, in English and Chinese, that plainly say how a turn relates to what came before."""

import re

from gesa.messages.turns import Relation

_SCANNED = 400  # characters; further on, a phrase is more likely pasted than meant

_IT = r"(?:that|this|it|your (?:answer|code|fix|reply|response|solution|query)|the (?:answer|result|output|fix))"
_NOT = r"(?:n't| not|nt)"
_ASKING = r"(?:^|[,.!;] |please |you )"
_REVISION = re.compile(
    rf"\b{_IT}(?:'s|s| is| was| looks| seems)(?: still| just| all| totally| completely| simply)? "
    r"(?:wrong|incorrect|false|broken|inaccurate|mistaken|outdated|a mistake)\b"
    rf"|\b{_IT}(?:'s|s| is| was)(?: still)?{_NOT} (?:quite |exactly )?(?:right|correct|it|working|what i)\b"
    rf"|\b(?:{_IT}|still)(?: still)? (?:does|did){_NOT} (?:work|compile|run|help|fix)"
    rf"|^(?:no\W+|nope\W+)?(?:(?:wrong|incorrect|not quite|(?:does|did){_NOT} work)(?:[,.!]|$)|not what i\b)"
    r"|\bstill (?:fails|failing|broken|wrong|crashes|not working|(?:get|getting) (?:the|an|that) (?:same )?error)"
    r"|\byou(?:'re| are) (?:wrong|mistaken)|\byou (?:misunderstood|misread|got (?:it|that) wrong|made a mistake|forgot)"
    rf"|\bi (?:actually )?meant\b|^(?:no|nope)\W+i (?:said|asked|wanted)\b|\bi did{_NOT} (?:ask|say|mean)\b"
    rf"|{_ASKING}(?:try (?:it |that )?again|do (?:it|that) (?:again|over)|redo)\b"
    rf"|{_ASKING}(?:rewrite|revise|rephrase|correct) (?:it|that|your|the (?:previous|last|above))\b"
    r"|(?<!对)不对(?![称外等])|(?<![没出])[错錯]了|不正确|不是这样|不是我[要想说]|我的意思是|我[说要问]的是"
    r"|重[做写来]|再试一[次下]|重新(?:写|做|生成|回答|算|来)|改一下|还是(?:不行|报错|失败)"
)
_NEW_TASK = re.compile(
    r"(?:^|[,.!;:] |now |ok |okay |a |an |one )(?:new|different|unrelated|separate) "
    r"(?:topic|subject|task|question|request)(?: ?[,.!:;—-]|$| for you| now| here)"
    r"|\b(?:chang(?:e|ing)(?: of)?|switch(?:ing)?) (?:the )?(?:topics?|subjects?|gears)(?! (?:of|line|field|name))\b"
    r"|\bon (?:a different|another|an unrelated|a separate) (?:note|topic|subject)|^unrelated(?:ly)?\b"
    r"|\blet's (?:talk about|do|discuss) something (?:else|different)|^forget (?:about )?(?:that|it|all that)[,.!;]"
    r"|换个(?:话题|问题|任务)|换一个(?:话题|问题)|新的?(?:话题|任务)|另[外一]一?个(?:问题|话题)|[聊说]点别的|题外话"
)
_PLAIN_ANSWER = re.compile(
    r"(?:(?:no|nope|yes|yeah|yep|ok|okay|sure|great|perfect|thanks|thank you|please|got it|not (?:now|really|yet)"
    r"|that's (?:all|it|right|correct|fine|great|perfect)|i'm (?:good|fine)|for now|so much|a lot|that works"
    r"|不用了?|不了|不需要|好的?|是的?|对的?|谢谢你?|可以|没有了?|没问题|没错)\W*)+"
)
_ELLIPSIS = re.compile(r"(?:and|what about|how about|same for|then what)\b(?:\W+[\w']+){0,4}\W*|why\W*|.{1,12}呢\W*")
_HYPOTHETICAL = re.compile(
    r"\b(?:if|whether|unless|suppose|supposing|in case|assuming|imagine|when|whenever|don't think|not saying)\b"
    r"|\b(?:don't|do not|no need to|never)\s*$|如果|假如|要是|万一|假设|是否|是不是|会不会|不[用要必]$"
)
_QUOTED = re.compile(r"```.*?(?:```|$)|`[^`]*`|\"[^\"]*\"|“[^”]*”|「[^」]*」", re.DOTALL)
_SENTENCE_END = re.compile(r"[.!?;\u3002\uff01\uff1f\uff1b]")


def find_cue(text: str) -> tuple[Relation, str] | None:
    """The relation and the words that say so."""
    text = " ".join(_QUOTED.sub(" _ ", text[:_SCANNED]).lower().replace("\u2019", "'").split())
    if len(text) < 60 and _PLAIN_ANSWER.fullmatch(text):
        return "follow_up", "a plain answer"
    cues: list[tuple[Relation, re.Pattern[str]]] = [("new_task", _NEW_TASK), ("revision", _REVISION)]
    for relation, pattern in cues:
        for found in pattern.finditer(text):
            words = found[0].lstrip(",.!;: ")
            if not _HYPOTHETICAL.search(_SENTENCE_END.split(text[: found.end() - len(words)])[-1]):
                return relation, f'the cue "{words.strip(",.!;: ")}"'
    return ("follow_up", "a short elliptical turn") if _ELLIPSIS.fullmatch(text) else None
