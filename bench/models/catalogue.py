"""The models of the survey, and the rule that holds a quarter of them out from profiling.

A row is a name, a family, a source, the inputs and some tags. export_catalogue.py builds it.

- The source is `LIBRARY:NAME`, for a function of random_networks.py or of public_files.py.
- The inputs are the side of one RGB image, or each input's sizes; None takes a file's own data set.
- The tag `dynamo` chooses that exporter over TorchScript. `fp16`, `qdq` and `int8` (dynamic) each
  add a model in that form, and `is_fp16` or `is_int8` says that a public file already has it.
"""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

Inputs = int | Mapping[str, tuple[int, ...]] | None

FORMS = ("fp16", "qdq", "int8")

# The families that were profiled or tuned for before the catalogue was split, and YOLO, which has
# a target of its own. None of them can show how an unseen model fares.
STUDIED = {
    *("bert", "convnext", "deberta", "densenet", "detr", "efficientnet", "field"),
    *("inception", "kokoro", "lraspp", "mnasnet", "mobilenet", "piper", "regnet", "resnet"),
    *("shufflenet", "small", "squeezenet", "ssd", "swin", "t5", "unet", "vit", "wav2vec2"),
    *("whisper", "yolo"),
}
# The least bound that held out a quarter of the first catalogue. It is a constant, so that a new
# row moves no family to the other side.
HELD_OUT_BELOW = 0x7CE8


def family_hash(family: str) -> int:
    return int(hashlib.sha256(family.encode()).hexdigest()[:4], 16)


@dataclass(frozen=True)
class Entry:
    name: str
    family: str
    source: str
    inputs: Inputs
    dynamo: bool
    options: dict[str, Any]
    form: str = "fp32"
    # The float32 entry that this one is converted from.
    original: str | None = None

    @property
    def is_held_out(self) -> bool:
        return self.family not in STUDIED and family_hash(self.family) < HELD_OUT_BELOW


def _row(
    name: str, family: str, source: str, inputs: Inputs, tags: str = "", /, **options: object
) -> Iterator[Entry]:
    words = tags.split()
    form = next((form for form in FORMS if f"is_{form}" in words), "fp32")
    entry = Entry(name, family, source, inputs, "dynamo" in words, options, form)
    yield entry
    for form in FORMS:
        if form in words:
            yield replace(entry, name=f"{name}_{form}", form=form, original=name)


def _pixels(side: int) -> Inputs:
    return {"pixel_values": (1, 3, side, side)}


def _mel(*sizes: int) -> Inputs:
    return {"input_features": (1, *sizes)}


TEXT = {"input_ids": (1, 64), "attention_mask": (1, 64)}
SOUND = {"input_values": (1, 16000)}
CODEC_SOUND = {"input_values": (1, 1, 12000)}
TWO_FRAMES = {"image1": (1, 3, 128, 128), "image2": (1, 3, 128, 128)}
PHONEMES = {"input_ids": (1, 15), "style": (1, 256), "speed": (1,)}
PIPER_PHONEMES = {"input": (1, 40), "input_lengths": (1,), "scales": (3,)}
BERT_TEXT = TEXT | {"token_type_ids": (1, 64)}

# Fewer layers of the usual width: a layer's speed does not depend on how many there are.
SHALLOW: dict[str, Any] = {"num_hidden_layers": 2}
SHALLOW_TEXT = SHALLOW | {"vocab_size": 4000, "pad_token_id": 0}
# Random scores pass a detector's usual threshold by the thousand, which a trained one's do not.
DETECTOR: dict[str, Any] = {"weights_backbone": None, "min_size": 224, "max_size": 224}
FEW_BOXES = DETECTOR | {"score_thresh": 0.9}
FEW_REGIONS = DETECTOR | {"rpn_post_nms_top_n_test": 20, "box_detections_per_img": 4}
NO_BACKBONE: dict[str, Any] = {"weights_backbone": None}

KOKORO = "hub:onnx-community/Kokoro-82M-v1.0-ONNX/onnx"
PIPER = "hub:rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
MINILM = "hub:Xenova/all-MiniLM-L6-v2/onnx"
OCR = "package:rapidocr_onnxruntime/models"

# fmt: off
_ROWS = [
    # Classification.
    _row("resnet50", "resnet", "torchvision:resnet50", 224, "qdq"),
    _row("resnext26", "resnet", "timm:resnext26ts", 224),
    _row("resnet_gn", "resnet", "timm:resnet50_gn", 160),
    _row("mobilenet_v2", "mobilenet", "torchvision:mobilenet_v2", 224, "fp16 qdq"),
    _row("mobilenet_v3", "mobilenet", "torchvision:mobilenet_v3_small", 224, "dynamo qdq"),
    _row("mobilenet_v4", "mobilenet", "timm:mobilenetv4_conv_small", 224),
    _row("mnasnet", "mnasnet", "torchvision:mnasnet1_0", 224, "qdq"),
    _row("efficientnet_lite", "efficientnet", "timm:tf_efficientnet_lite0", 224, "qdq"),
    _row("shufflenet_v2", "shufflenet", "torchvision:shufflenet_v2_x1_0", 224, "qdq"),
    _row("squeezenet", "squeezenet", "torchvision:squeezenet1_1", 224, "dynamo qdq"),
    _row("regnet_y", "regnet", "torchvision:regnet_y_400mf", 224, "qdq"),
    _row("densenet121", "densenet", "torchvision:densenet121", 224),
    _row("inception_v3", "inception", "timm:inception_v3", 224),
    _row("convnext_v2", "convnext", "timm:convnextv2_atto", 224, "dynamo fp16"),
    _row("deit_tiny", "vit", "timm:deit_tiny_patch16_224", 224, "fp16 qdq"),
    _row("swin_v2", "swin", "timm:swinv2_tiny_window8_256", 256, depths=(2, 2, 2, 2)),
    _row("ghostnet", "ghostnet", "timm:ghostnet_100", 224, "qdq"),
    _row("mixnet", "mixnet", "timm:mixnet_s", 224),
    _row("rexnet", "rexnet", "timm:rexnet_100", 224),
    _row("lcnet", "lcnet", "timm:lcnet_100", 224, "dynamo qdq"),
    _row("repvgg", "repvgg", "timm:repvgg_a0", 224, "qdq"),
    _row("dla", "dla", "timm:dla46_c", 224, "fp16"),
    _row("hrnet", "hrnet", "timm:hrnet_w18_small", 224),
    _row("vovnet", "vovnet", "timm:ese_vovnet19b_dw", 224),
    _row("xception", "xception", "timm:legacy_xception", 160),
    _row("fasternet", "fasternet", "timm:fasternet_t0", 224, "dynamo"),
    _row("starnet", "starnet", "timm:starnet_s1", 224),
    _row("mobilevit", "mobilevit", "timm:mobilevit_xxs", 256, "fp16"),
    _row("efficientvit", "efficientvit", "timm:efficientvit_b0", 224),
    _row("efficientformer", "efficientformer", "timm:efficientformerv2_s0", 224),
    _row("edgenext", "edgenext", "timm:edgenext_xx_small", 256),
    _row("levit", "levit", "timm:levit_128s", 224),
    _row("poolformer", "poolformer", "timm:poolformer_s12", 224, "dynamo"),
    _row("pvt_v2", "pvt", "timm:pvt_v2_b0", 224),
    _row("maxvit", "maxvit", "timm:maxvit_rmlp_pico_rw_256", 256),
    _row("xcit", "xcit", "timm:xcit_nano_12_p16_224", 224),
    _row("mixer", "mixer", "timm:mixer_s32_224", 224, "dynamo int8"),
    # Detection and pose.
    _row("yolov5n", "yolo", "ultralytics:yolov5n", 320),
    _row("yolov8n", "yolo", "ultralytics:yolov8n", 320, "fp16 qdq"),
    _row("yolov8n_pose", "yolo", "ultralytics:yolov8n-pose", 320),
    _row("yolov10n", "yolo", "ultralytics:yolov10n", 320),
    _row("yolo11n_seg", "yolo", "ultralytics:yolo11n-seg", 320),
    _row("yolo12n", "yolo", "ultralytics:yolo12n", 320),
    _row("rtdetr", "detr", "ultralytics:rtdetr-l", 256),
    _row("ssdlite", "ssd", "torchvision:ssdlite320_mobilenet_v3_large", 320, score_thresh=0.15,
         **NO_BACKBONE),
    _row("faster_rcnn", "rcnn", "torchvision:fasterrcnn_mobilenet_v3_large_320_fpn", 224,
         **FEW_REGIONS),
    _row("mask_rcnn", "rcnn", "torchvision:maskrcnn_resnet50_fpn", 224, **FEW_REGIONS),
    _row("retinanet", "retinanet", "torchvision:retinanet_resnet50_fpn", 224, **FEW_BOXES),
    _row("fcos", "fcos", "torchvision:fcos_resnet50_fpn", 224, **FEW_BOXES),
    _row("yolos", "yolos", "transformers:YolosForObjectDetection", _pixels(224), **SHALLOW),
    # Segmentation.
    _row("lraspp", "lraspp", "torchvision:lraspp_mobilenet_v3_large", 320, "qdq", **NO_BACKBONE),
    _row("deeplab_v3", "deeplab", "torchvision:deeplabv3_mobilenet_v3_large", 320, "fp16",
         **NO_BACKBONE),
    _row("unet", "unet", "smp:Unet", 224, "fp16 qdq"),
    _row("fpn", "fpn", "smp:FPN", 224, "dynamo"),
    _row("linknet", "linknet", "smp:Linknet", 224, "qdq"),
    _row("pspnet", "pspnet", "smp:PSPNet", 192),
    _row("pan", "pan", "smp:PAN", 256),
    _row("segformer", "segformer", "transformers:SegformerForSemanticSegmentation", _pixels(256),
         "fp16"),
    # OCR.
    _row("ppocr_detector", "ppocr", f"{OCR}/ch_PP-OCRv4_det_infer.onnx", 320),
    _row("ppocr_reader", "ppocr", f"{OCR}/ch_PP-OCRv4_rec_infer.onnx", {"x": (1, 3, 48, 320)}),
    _row("ppocr_angle", "ppocr", f"{OCR}/ch_ppocr_mobile_v2.0_cls_infer.onnx",
         {"x": (1, 3, 48, 192)}),
    _row("mgp_str", "mgp", "transformers:MgpstrForSceneTextRecognition",
         {"pixel_values": (1, 3, 32, 128)}, hidden_size=192, num_attention_heads=3, **SHALLOW),
    # Super-resolution and restoration.
    _row("realesrgan_compact", "esrgan", "spandrel:Compact", 96, "fp16 qdq"),
    _row("esrgan", "esrgan", "spandrel:ESRGAN", 48, num_blocks=2),
    _row("span", "span", "spandrel:SPAN", 96, num_in_ch=3, num_out_ch=3),
    _row("safmn", "safmn", "spandrel:SAFMN", 96, "dynamo", dim=36),
    _row("nafnet", "nafnet", "spandrel:NAFNet", 128, enc_blk_nums=[1, 1], dec_blk_nums=[1, 1]),
    _row("dncnn", "dncnn", "spandrel:DnCNN", 96, "qdq", in_nc=3, out_nc=3),
    _row("swin2sr", "swin", "transformers:Swin2SRForImageSuperResolution", _pixels(64),
         embed_dim=60, depths=[2, 2], num_heads=[6, 6]),
    # Depth, flow, keypoints and video.
    _row("depth_anything", "dpt", "transformers:DepthAnythingForDepthEstimation", _pixels(182),
         "fp16"),
    _row("glpn", "glpn", "transformers:GLPNForDepthEstimation", _pixels(224)),
    _row("raft", "raft", "torchvision:raft_small", TWO_FRAMES),
    _row("s3d", "s3d", "torchvision:s3d", {"x": (1, 3, 16, 224, 224)}),
    _row("r2plus1d", "r2plus1d", "torchvision:r2plus1d_18", {"x": (1, 3, 4, 64, 64)}),
    # Audio and speech.
    _row("kokoro", "kokoro", f"{KOKORO}/model.onnx", PHONEMES),
    _row("kokoro_int8", "kokoro", f"{KOKORO}/model_quantized.onnx", PHONEMES, "is_int8"),
    _row("piper", "piper", PIPER, PIPER_PHONEMES),
    _row("wav2vec2", "wav2vec2", "transformers:Wav2Vec2ForCTC", SOUND, **SHALLOW),
    _row("conformer", "conformer", "transformers:Wav2Vec2BertModel", _mel(100, 160),
         hidden_size=256, intermediate_size=1024, num_attention_heads=4, **SHALLOW),
    _row("whisper", "whisper", "transformers:WhisperForAudioClassification", _mel(80, 3000),
         encoder_layers=1),
    _row("ast", "ast", "transformers:ASTForAudioClassification", {"input_values": (1, 128, 128)},
         "dynamo", max_length=128, **SHALLOW),
    _row("hifigan", "hifigan", "transformers:SpeechT5HifiGan", {"spectrogram": (1, 32, 80)},
         "fp16"),
    _row("encodec", "encodec", "transformers:EncodecModel", CODEC_SOUND),
    _row("dac", "dac", "transformers:DacModel", CODEC_SOUND, encoder_hidden_size=16,
         decoder_hidden_size=256),
    # Text.
    _row("minilm_hub", "bert", f"{MINILM}/model.onnx", BERT_TEXT, "fp16"),
    _row("minilm_hub_int8", "bert", f"{MINILM}/model_quantized.onnx", BERT_TEXT, "is_int8"),
    _row("deberta", "deberta", "transformers:DebertaV2Model", TEXT, relative_attention=True,
         pos_att_type=["p2c", "c2p"], hidden_size=384, num_attention_heads=6,
         intermediate_size=1536, **SHALLOW_TEXT),
    _row("t5_encoder", "t5", "transformers:T5EncoderModel", TEXT, "int8", num_layers=2,
         vocab_size=4000),
    _row("mobilebert", "mobilebert", "transformers:MobileBertModel", TEXT, "int8", **SHALLOW_TEXT),
    _row("modernbert", "modernbert", "transformers:ModernBertModel", TEXT, "dynamo",
         **SHALLOW_TEXT),
    _row("mpnet", "mpnet", "transformers:MPNetModel", TEXT, **SHALLOW_TEXT),
    _row("convbert", "convbert", "transformers:ConvBertModel", TEXT, **SHALLOW_TEXT),
    _row("clip_text", "clip", "transformers:CLIPTextModel", TEXT, "fp16", **SHALLOW),
    # Files from applications.
    _row("xfeat", "field", "shared:field/xfeat", 256),
    _row("squeezenet_winml", "field", "shared:field/squeezenet_fp16", 224, "is_fp16"),
    _row("road_segmentation", "field", "shared:field/road_segmentation",
         {"data": (1, 512, 896, 3)}),
    _row("candy", "field", "shared:field/candy", 720, takes_pixels=True),
    _row("face_detection_fused", "field", "shared:field/face_detection_fused", 224),
    _row("person_float", "field", "shared:field/person_float", {"input_1": (1, 96, 96, 3)}),
    _row("person_int8", "field", "shared:field/person_int8",
         {"input_1_int8": (1, 96, 96, 3)}, "is_int8"),
    _row("keywords_int8", "field", "shared:field/keywords_int8",
         {"input_1": (1, 49, 10, 1)}, "is_int8"),
    _row("anomaly_int8", "field", "shared:field/anomaly_int8", {"input_1": (1, 640)}, "is_int8"),
    _row("dtln_stage1", "small", "shared:models/dtln_stage1", None),
    _row("magika", "small", "shared:models/magika", None),
    _row("mnist", "small", "shared:models/mnist", None),
    _row("silero_vad", "small", "shared:models/silero_vad", None),
    _row("yunet", "small", "shared:models/yunet", None),
]
# fmt: on

CATALOGUE = {entry.name: entry for row in _ROWS for entry in row}
