from typing import Literal

BoxFormat = Literal["xyxy", "xywh", "cxcywh", "percent"]
