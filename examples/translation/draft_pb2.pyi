from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Optional as _Optional

DESCRIPTOR: _descriptor.FileDescriptor

class Draft(_message.Message):
    __slots__ = ("job_no", "language", "revision", "wording")
    JOB_NO_FIELD_NUMBER: _ClassVar[int]
    LANGUAGE_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    WORDING_FIELD_NUMBER: _ClassVar[int]
    job_no: str
    language: str
    revision: int
    wording: str
    def __init__(self, job_no: _Optional[str] = ..., language: _Optional[str] = ..., revision: _Optional[int] = ..., wording: _Optional[str] = ...) -> None: ...
