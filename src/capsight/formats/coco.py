"""The schema of a COCO JSON file."""

from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, Field, FiniteFloat

FourNumbers = Annotated[list[FiniteFloat], Field(min_length=4, max_length=4)]


class CocoImage(BaseModel):
    id: int | str
    file_name: str
    width: FiniteFloat | None = Field(None, ge=0)
    height: FiniteFloat | None = Field(None, ge=0)
    # Not in COCO itself: the keys of TAO, PoseTrack and COCO Camera Traps.
    video_id: Any = Field(None, validation_alias=AliasChoices("video_id", "vid_id", "seq_id"))


class CocoCategory(BaseModel):
    id: int | str
    name: str = ""
    keypoints: list[Any] | None = None
    skeleton: list[Any] | None = None


class CocoAnnotation(BaseModel):
    image_id: int | str
    category_id: int | str | None = None
    iscrowd: bool = False


class CocoFile(BaseModel):
    """`annotations` is validated by each reader, against its own subclass of CocoAnnotation."""

    images: list[CocoImage]
    annotations: list[Any]
    categories: list[CocoCategory] = []
